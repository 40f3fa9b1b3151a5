"""Programs keep working while the agent is killed and started again."""

import pytest
from harness import eventually
from shim_harness import ALLOCATORS, OUT_OF_MEMORY, with_context

pytestmark = pytest.mark.parametrize("allocator", ALLOCATORS)


def test_memory_and_the_limit_survive(start_agent, allocator):
    agent = start_agent("--simulate", "1x16Gi")
    tenant = with_context(agent, f"--memory 4Gi --allocator {allocator}")
    assert tenant.do("create 512") == "ok"
    empty = int(tenant.do("free_mib"))
    assert tenant.do("alloc 1000") == tenant.do("alloc 1") == "ok"

    agent.daemon.kill()
    tenant.send("alloc 1000")
    agent.start()
    assert tenant.line() == "alloc 1000: ok"
    assert int(tenant.do("free_mib")) == pytest.approx(empty - 2002, abs=2)
    assert tenant.do("alloc 1500") == OUT_OF_MEMORY
    assert tenant.do("release") == "ok"
    assert int(tenant.do("fill 500 30 2")) == pytest.approx(empty, abs=2)


def test_a_free_needs_no_agent(start_agent, allocator):
    agent = start_agent("--simulate", "1x16Gi")
    tenant = with_context(agent, f"--name idle --memory 4Gi --allocator {allocator}")
    empty = agent.slice("idle")["shares"][0]["used_bytes"]
    assert tenant.do("alloc 2000") == "ok"
    agent.daemon.kill()
    assert tenant.do("release") == "ok"
    agent.start()
    eventually(lambda: agent.slice("idle")["shares"][0]["used_bytes"] == empty, "the old figure")


def test_busy_programs_see_no_false_out_of_memory(start_agent, allocator, tmp_path):
    agent = start_agent("--simulate", "1x9Gi")  # Nearly sold out.
    stop = tmp_path / "stop"
    flags = f"--memory 4Gi --allocator {allocator}"
    tenants = [with_context(agent, flags, "env", f"STOP={stop}") for _ in range(2)]
    for tenant in tenants:
        assert tenant.do("alloc 500") == "ok"
        assert tenant.do("churn 2900 2 1300 70 2000") == "churning"
    for _ in range(5):
        agent.daemon.kill()
        agent.start()
        eventually(lambda: all(s["pids"] for s in agent.status()["slices"]), "the programs")
    stop.touch()
    for tenant in tenants:
        assert tenant.line().endswith(": ok"), tenant.errors()
        assert tenant.do("release") == "ok"
