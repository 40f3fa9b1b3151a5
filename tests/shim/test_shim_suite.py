"""Runs shim_test with each allocator, kind of agent and topology."""

import pytest
from shim_harness import ALLOCATORS, SHIM_TEST, VIEW, passed, run

pytestmark = pytest.mark.parametrize("allocator", ALLOCATORS)


def test_with_a_private_agent(allocator):
    flags = f"--simulate 1x80Gi --memory 4Gi --allocator {allocator}"
    assert passed(run(SHIM_TEST, flags=flags)) > 100


def test_with_an_agent_that_holds_the_card(start_agent, allocator):
    agent = start_agent("--simulate", "1x16Gi")
    flags = f"--state-dir {agent.state} --memory 4Gi --allocator {allocator}"
    assert passed(run(SHIM_TEST, flags=flags)) > 100
    assert "killed" not in agent.log()


@pytest.mark.parametrize(("topology", "gpus"), [("nvswitch", 8), ("pairs", 2), ("pcie", 4)])
def test_on_several_gpus(allocator, topology, gpus):
    flags = f"--simulate 8x16Gi,topology={topology} --gpus {gpus} --memory {4 * gpus}Gi"
    only = "--gtest_filter=Gpus.*:PeerAccess.*:NvmlTwin.*"
    output = run(SHIM_TEST, only, flags=f"{flags} --allocator {allocator}")
    assert passed(output) and "SKIPPED" not in output


def test_nvml_shows_no_neighbour(start_agent, allocator):
    agent = start_agent("--simulate", "1x16Gi")
    assert agent.tenant("--memory 2Gi").do("alloc a 100") == "ok"
    flags = f"--state-dir {agent.state} --memory 4Gi --allocator {allocator}"
    assert passed(run(SHIM_TEST, "--gtest_filter=NvmlTwin.*", flags=flags)) == 5


def test_with_other_gpus_in_sight(start_agent, allocator):
    agent = start_agent("--simulate", "8x16Gi")
    assert agent.tenant("--memory 15Gi").do("devices") == "1"  # This fills the first GPU.
    script = f"""ln -sf {agent.state}/sim/dev/nvidia[0-7] {VIEW}/gpuslice/driver/dev &&
                 {SHIM_TEST} --gtest_filter='AGpuOutsideTheSlice.*' &&
                 {SHIM_TEST} --gtest_filter='NvmlTwin.*:Gpus.*' >&2"""
    flags = f"--state-dir {agent.state} --gpus 2 --memory 8Gi --allocator {allocator}"
    assert passed(run("sh", "-c", script, flags=flags)) == 1
