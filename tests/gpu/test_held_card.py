"""What the driver and NVIDIA's tools do by themselves, while the agent holds the card."""

import shutil

import card
import pytest
from harness import Agent, eventually

pytestmark = pytest.mark.real_gpu

ILLEGAL_ADDRESS = 700
CASES = """heap heap_in_a_graph stack large_module modules streams graphs child_graph pinned
    green_context"""


@pytest.fixture(scope="module")
def agent():
    with Agent("--only-gpus", "0", keeper=True) as agent:
        yield agent
        assert "Killed" not in agent.log()


def under(agent, tool, *flags, offset):
    if shutil.which(tool) is None:
        pytest.skip(f"there is no {tool}")
    command = (tool, *flags, *card.python("one_kernel.py", offset))
    done = agent.cli("run", "--memory", "6Gi", "--", *command)
    return done.stdout + done.stderr


@pytest.mark.parametrize("case", CASES.split())
def test_what_the_driver_takes_unasked_comes_out_of_the_slice(agent, case):
    program = agent.run("--memory 6Gi", *card.python("unasked.py", case))
    print(case, program.report())
    assert program.wait() == 0, program.errors()


@pytest.mark.parametrize("allocator", ["arena", "driver"])
def test_a_recall_does_not_wait_for_a_running_kernel(agent, allocator):
    program = agent.run(f"--memory 6Gi --allocator {allocator}", *card.python("recalled.py"))
    assert program.wait() == 0, program.errors()


def test_compute_sanitizer_finds_an_overrun(agent):
    assert "ERROR SUMMARY: 0 errors" in under(agent, "compute-sanitizer", offset=0)
    assert "Invalid __global__ read" in under(agent, "compute-sanitizer", offset=1000)


def test_nsight_compute_profiles_and_restores_memory_between_passes(agent):
    flags = "--clock-control none --cache-control none --section SpeedOfLight"
    output = under(agent, "ncu", *flags.split(), offset=0)
    if "ERR_NVGPUCTRPERM" in output:
        pytest.skip("this user may not read the GPU's counters")
    assert "Duration" in output and '"count": 1}' in output, output


@pytest.mark.parametrize("allocator", ["arena", "driver"])
def test_a_busy_process_is_checkpointed_and_restored(agent, allocator):
    program = agent.run(f"--memory 4Gi --allocator {allocator}", *card.python("counter.py"))
    for line in ("", "checkpoint self", "checkpoint other", "checkpoint self"):
        program.send(line)
        assert program.report(60)["counting"], program.errors()
    assert program.wait() == 0, program.errors()


def test_an_illegal_address_in_one_slice_leaves_its_neighbour_running(agent):
    neighbour = agent.run("--memory 2Gi", *card.python("counter.py"))
    neighbour.send("")
    assert neighbour.report()["counting"]
    faulty = agent.run("--memory 2Gi --name faulty", *card.python("one_kernel.py", 1 << 40))
    assert faulty.report()["result"] == ILLEGAL_ADDRESS
    faulty.wait()
    eventually(lambda: agent.slice("faulty") is None, "its slice to end")
    neighbour.send("")
    assert neighbour.report()["counting"], neighbour.errors()
    assert not agent.status()["gpus"][0]["fault"]
