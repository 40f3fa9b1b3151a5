"""The books add up when every slice of a sold-out card is full."""

import os

import card
import pytest
from harness import MIB, eventually

pytestmark = pytest.mark.real_gpu

SLICES = 16
SECONDS = int(os.environ.get("GPUSLICE_SOAK_SECONDS", "60"))


def test_full_jobs_are_neither_killed_nor_refused_inside_their_budgets(start_agent):
    agent = start_agent("--only-gpus", "0", keeper=True)
    before = agent.status()
    each = agent.room() // SLICES // (2 * MIB) * 2
    jobs = [
        agent.run(f"--memory {each}Mi", *card.python("full_job.py", seed, SECONDS))
        for seed in range(SLICES)
    ]
    for job in jobs:
        job.report()
    for job in jobs:
        job.send("")
    reports = [job.report(SECONDS + 120) for job in jobs]
    totals = {key: sum(report[key] for report in reports) for key in reports[0]}
    print(f"\n{SLICES} slices of {each} MiB for {SECONDS} s: {totals}")
    assert totals["refused"] == 0, [job.errors()[-500:] for job in jobs]
    assert all(report["rounds"] > 0 for report in reports)
    assert [job.wait() for job in jobs] == [0] * SLICES
    assert "OverLimit" not in agent.log()
    eventually(lambda: len(agent.status()["slices"]) == len(before["slices"]), "the slices to end")
