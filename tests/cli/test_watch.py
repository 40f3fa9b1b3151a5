"""`gpuslice status --watch`."""

import os
import pty
import select
import subprocess

from harness import GPUSLICE, Program, eventually


def test_it_prints_each_change_and_outlasts_the_agent(start_agent):
    agent = start_agent("--simulate", "1x8Gi")
    watch = Program(GPUSLICE, "status", "--state-dir", agent.state, "--watch", "--json")
    agent.programs.append(watch)
    assert watch.report()["slices"] == []
    agent.daemon.kill()
    eventually(lambda: "no agent is running" in watch.errors(), "the agent to be missed")
    agent.start()
    agent.tenant("--name late --memory 1Gi")
    (shown,) = eventually(lambda: watch.report()["slices"], "the slice")
    assert shown["spec"]["name"] == "late"


def test_it_ends_with_its_reader(start_agent):
    agent = start_agent("--simulate", "1x8Gi")
    script = f"{GPUSLICE} status --state-dir {agent.state} --watch | head -n 1"
    assert subprocess.check_output(script, shell=True, text=True, timeout=60).startswith("gpuslice")


def test_it_redraws_a_terminal(start_agent):
    agent = start_agent("--simulate", "1x8Gi")
    screen, terminal = pty.openpty()
    command = [GPUSLICE, "status", "--state-dir", agent.state, "--watch"]
    with open(screen, "rb", 0), subprocess.Popen(command, stdout=terminal) as watch:
        os.close(terminal)
        drawn = bytearray()

        def shows(text):
            if select.select([screen], [], [], 0.1)[0]:
                drawn.extend(os.read(screen, 65536))
            return text in drawn.rpartition(b"\033[2J")[2]

        try:
            eventually(lambda: shows(b"No slices."), "the first screen")
            agent.tenant("--name late --memory 1Gi")
            eventually(lambda: shows(b"A  late") and not shows(b"No slices."), "the second")
        finally:
            watch.kill()
