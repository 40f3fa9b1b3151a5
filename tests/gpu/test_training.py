"""Unmodified PyTorch under `gpuslice run`."""

import time
from statistics import median

import card
import pytest
from harness import GIB, GPUSLICE, MIB, TENANT, Program

pytestmark = pytest.mark.real_gpu


def test_two_slices_train_as_the_bare_gpu_does(start_agent):
    bare = Program(*card.python("train.py"))
    private = Program(GPUSLICE, "run", "--memory", "10Gi", "--", *card.python("train.py"))
    first_loss = bare.report()["first_loss"]
    assert private.report()["first_loss"] == first_loss
    assert (bare.wait(), private.wait()) == (0, 0)

    agent = start_agent("--only-gpus", "0", keeper=True)
    greedy = agent.run("--memory 10Gi --name greedy", *card.python("train.py", "--exceed"))
    neighbour = agent.run("--memory 10Gi", *card.python("train.py"))
    by_driver = agent.run("--memory 10Gi --allocator driver", *card.python("train.py", "--exceed"))
    for program in (greedy, neighbour, by_driver):
        assert program.report() == {
            "first_loss": first_loss,
            "total_bytes": 10 * GIB,
            "out_of_memory": program is not neighbour,
            "trained_after": True,
        }
        assert program.wait() == 0
    assert agent.daemon.process.pid not in card.processes(), "the agent has a context"


def ask(program, line):
    program.send(line)
    report = program.report()
    return report["ok"], report["total"]


def test_a_job_is_resized_while_it_trains(start_agent):
    agent = start_agent("--only-gpus", "0", keeper=True)
    job = agent.run("--memory 4Gi --name job", *card.python("resizable.py"))
    elastic = agent.run("--memory 4Gi --max-memory 8Gi", *card.python("resizable.py"))

    assert ask(job, "alloc 4096") == (False, 4 * GIB)
    share = agent.slice("job")["shares"][0]
    assert share["used_bytes"] - share["lent_bytes"] > GIB, "its tensors aren't in the arena"
    assert agent.cli("resize", "job", "8Gi").returncode == 0
    assert ask(job, "alloc 4096") == (True, 8 * GIB)
    assert "is in use" in agent.cli("resize", "job", "4Gi").stderr
    assert ask(job, "check") == (True, 8 * GIB)
    assert ask(job, "free") == (True, 8 * GIB)
    assert agent.cli("resize", "job", "4Gi").returncode == 0
    assert ask(job, "check") == (True, 4 * GIB)

    grown, total = ask(elastic, "alloc 4096")
    assert grown and 4 * GIB < total < 8 * GIB
    assert ask(elastic, "fill") == (True, 8 * GIB)
    assert ask(elastic, "check") == (True, 8 * GIB)
    assert (job.wait(), elastic.wait()) == (0, 0)


def test_training_and_a_named_buffer_survive_ten_kills_of_the_agent(start_agent):
    agent = start_agent("--only-gpus", "0", keeper=True)
    script = '"$0" "publish weights 512" "fill weights 9" "commit weights" >/dev/null; exec "$0" -'
    owner = agent.run("--memory 2Gi", "sh", "-c", script, TENANT)
    job = agent.run("--memory 8Gi --name job", *card.python("resizable.py"))
    assert owner.do("devices") == "1"
    # If NVML charged the job for a dead agent's chunks, this much would put it over its slice.
    assert ask(job, "alloc 4096") == (True, 8 * GIB)
    lent = agent.slice("job")["shares"][0]["lent_bytes"]

    seconds = []
    for _ in range(10):
        assert agent.status()["keeper"]
        killed_at = time.monotonic()
        agent.daemon.kill()
        job.send("alloc 64")
        agent.start()
        seconds.append(time.monotonic() - killed_at)
        assert job.report()["ok"]
        assert ask(job, "check") == (True, 8 * GIB)
    print(f"\nfrom SIGKILL to serving: median {median(seconds):.2f} s, most {max(seconds):.2f} s")

    assert agent.slice("job")["shares"][0]["lent_bytes"] == pytest.approx(lent, abs=64 * MIB)
    assert owner.do("open weights") == owner.do("check weights 9") == "ok"
    assert ask(job, "alloc 4096") == (False, 8 * GIB)
    assert ask(job, "free") == ask(job, "alloc 4096") == (True, 8 * GIB)

    # With both dead the buffer is lost, but not what a program maps.
    agent.daemon.kill()
    agent.keeper.kill()
    agent.start()
    assert ask(job, "alloc 512") == ask(job, "check") == (True, 8 * GIB)
    assert ask(job, "alloc 4096") == (False, 8 * GIB)
    assert ask(job, "free") == ask(job, "alloc 4096") == (True, 8 * GIB)
    assert job.wait() == 0
