"""The promises hold for programs that fork, idle and overrun, and on a node that is failing."""

import resource
import signal
import socket
from pathlib import Path

import pytest
from harness import GIB, MIB, eventually
from shim_harness import CTYPES_TENANT, OUT_OF_MEMORY, with_context

SIMULATED = ("--simulate", "1x16Gi")


def open_files(agent):
    return len(list(Path(f"/proc/{agent.daemon.process.pid}/fd").iterdir()))


def test_children_forked_during_an_allocation_pin_no_chunks(start_agent):
    agent = start_agent(*SIMULATED)
    tenant = with_context(agent, "--memory 15Gi")
    free = int(tenant.do("free_mib"))
    assert tenant.do("fork_while_allocating 48") == "ok"
    assert tenant.do(f"create {free}") == tenant.do("destroy") == "ok"
    # The watchdog's last reading may be from the middle of that loan.
    eventually(lambda: agent.metric("gpuslice_gpu_unaccounted_bytes") < 16 * MIB, "even books")


def test_an_idle_pool_covers_what_kernels_take(start_agent):
    agent = start_agent(*SIMULATED)
    tenant = with_context(agent, "--memory 2Gi --name pool")
    assert tenant.do("idle_pool 1440") == "ok"
    before = agent.slice("pool")["shares"][0]["lent_bytes"]
    assert tenant.do("grow 250") == "ok"
    eventually(lambda: agent.slice("pool")["shares"][0]["lent_bytes"] < before, "a trim")
    assert tenant.do("alloc 1000") == "ok"
    assert agent.slice("pool")["kills"] == 0


def test_a_pool_that_has_just_become_idle_covers_a_module(start_agent):
    tenant = with_context(start_agent(*SIMULATED), "--memory 2Gi")
    assert tenant.do("idle_pool 1440") == "ok"
    assert tenant.do("module_after_free 1440 200") == "ok"


def test_an_idle_pool_gives_way_to_a_sibling(start_agent):
    tenant = with_context(start_agent(*SIMULATED), "--memory 4Gi")
    assert tenant.do("second context") == tenant.do("idle_pool 2816") == "ok"
    assert tenant.do("second alloc 2800") == "ok"


def test_managed_memory_is_on_the_gpu_before_it_is_touched(start_agent):
    agent = start_agent(*SIMULATED)
    tenant = with_context(agent, "--memory 4Gi")
    assert tenant.do("managed 2048") == "ok"
    assert int(agent.simulator("free", "0")) < 400 * MIB


@pytest.mark.parametrize("then", ["nothing", "a free", "a restart", "a restart of both"])
def test_the_process_that_went_over_is_the_one_killed(start_agent, then):
    agent = start_agent(*SIMULATED, keeper=True)
    server = with_context(agent, "--memory 4Gi --name both")
    assert server.do("create 2048") == server.do("second context") == "ok"
    assert server.do("second create 2") == "ok"
    loader = server.do("second pid")
    server.do("second fill 256 32 2")
    if "restart" in then:
        agent.daemon.kill()
    if "both" in then:
        agent.keeper.kill()
        agent.start_keeper()
    assert server.do("second grow 250") == "ok"
    if then == "a free":
        server.do("second destroy")
    if "restart" in then:
        agent.start()
    eventually(lambda: "KilledOverLimit" in agent.log(), "a kill")
    assert f"killed because process {loader} " in agent.log()
    assert server.do("destroy") == "ok"


def test_a_refused_call_leaves_the_slice_its_size(start_agent):
    agent = start_agent(*SIMULATED)
    tenant = with_context(agent, "--memory 1Gi --max-memory 15Gi --name small")
    assert tenant.do("stack 64") == OUT_OF_MEMORY
    assert agent.slice("small")["bytes"] == GIB
    assert tenant.do("stack 8") == "ok"
    assert 2 * GIB < agent.slice("small")["bytes"] < 3 * GIB


def test_a_process_with_no_fd_to_spare_is_told_so_and_can_try_again(start_agent):
    tenant = start_agent(*SIMULATED).run("--memory 1Gi", *CTYPES_TENANT)
    for spare in range(3):
        assert tenant.do(f"files {spare}") == "ok"
        assert tenant.do("init") == "CUDA_ERROR_OPERATING_SYSTEM"
        assert tenant.do("files_unlimited") == "ok"
    assert "too many open files" in tenant.errors().lower()
    assert tenant.do("context") == "ok"


def test_a_tenant_that_uses_up_the_agents_fds_harms_no_neighbour(start_agent):
    agent = start_agent(*SIMULATED, keeper=True, files=1024)
    neighbour = with_context(agent, "--memory 3Gi --name neighbour")
    assert neighbour.do("alloc 1536") == neighbour.do("second context") == "ok"
    before = open_files(agent)
    greedy = with_context(agent, "--memory 12Gi --name greedy")
    assert int(greedy.do("fill 2")) > 11000
    host, port = agent.address.split(":")
    scrapers = [socket.create_connection((host, port)) for _ in range(200)]
    assert neighbour.do("second alloc 1536") == OUT_OF_MEMORY
    assert neighbour.do("second alloc 200") == neighbour.do("release") == "ok"
    assert len(agent.slice("neighbour")["pids"]) == 2

    for scraper in scrapers:
        scraper.close()
    greedy.kill()
    eventually(lambda: agent.slice("greedy") is None, "its slice to end")
    eventually(lambda: open_files(agent) <= before + 4, "the agent to close its files")


def test_an_agent_that_had_no_fd_at_all_serves_again_and_has_ended_nothing(start_agent):
    agent = start_agent(*SIMULATED, keeper=True)
    tenant = with_context(agent, "--memory 3Gi --name kept")
    assert tenant.do("alloc 1536") == "ok"
    pid = agent.daemon.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (8, limits[1]))
    with socket.socket(socket.AF_UNIX) as waiting:
        waiting.connect(str(agent.state / "agent.sock"))
        assert tenant.do("alloc 1536") == OUT_OF_MEMORY
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert len(agent.slice("kept")["pids"]) == 1
    assert tenant.do("alloc 500") == tenant.do("release") == "ok"


def test_cold_allocations_do_not_wait_for_a_keeper_that_gets_no_cpu(start_agent):
    agent = start_agent(*SIMULATED, keeper=True)
    tenant = with_context(agent, "--memory 4Gi")
    eventually(lambda: agent.status()["keeper"], "the link to the keeper")
    agent.keeper.process.send_signal(signal.SIGSTOP)
    for mib in (6, 70, 300):
        assert tenant.do(f"alloc {mib}") == "ok"
    assert agent.status()["keeper"], "the allocations waited until the link timed out"
    agent.keeper.process.send_signal(signal.SIGCONT)
    assert tenant.do("create 2048") == tenant.do("release") == "ok"


def test_tenants_inside_their_budgets_are_served_when_agent_and_keeper_end_together(
    start_agent, tmp_path
):
    agent = start_agent(*SIMULATED, keeper=True)
    stop = tmp_path / "stop"
    tenants = [with_context(agent, "--memory 3998Mi", "env", f"STOP={stop}") for _ in range(4)]
    for tenant in tenants:
        assert tenant.do("alloc 500") == "ok"
        assert tenant.do("churn 2 700 70 1300") == "churning"
    for _ in range(12):
        agent.daemon.kill()
        agent.keeper.kill()
        agent.start_keeper()
        agent.start()
        eventually(lambda: all(s["pids"] for s in agent.status()["slices"]), "the programs")
    stop.touch()
    for tenant in tenants:
        assert tenant.line().endswith(": ok"), tenant.errors()
        assert tenant.do("release") == "ok"
