"""Real programs, while the agent and its keeper are killed and their files are damaged."""

import concurrent.futures
import contextlib
import itertools
import os
import random
import signal
import subprocess
import time

import pytest
from harness import BUILD, GIB, MIB, TENANT, Agent, eventually

OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"


@pytest.fixture
def agent(start_agent):
    return start_agent("--simulate", "1x8Gi", keeper=True)


def owner_of_a_buffer(agent):
    """Returns a tenant with data of its own, in a slice with a buffer that nobody has open."""
    script = '"$0" "publish weights 16" "fill weights 9" "commit weights" >/dev/null; exec "$0" -'
    tenant = agent.run("--name owner --memory 2Gi", "sh", "-c", script, TENANT)
    assert tenant.do("alloc kept 8") == tenant.do("fill kept 5") == "ok"
    return tenant


def assert_unharmed(tenant):
    for command in ("check kept 5", "open weights", "check weights 9", "alloc more 1024"):
        assert tenant.do(command) == "ok", command


def assert_all_returns(agent, *tenants):
    assert [tenant.wait() for tenant in tenants] == [0] * len(tenants)
    eventually(lambda: not agent.status()["slices"], "the slices to end")
    whole = agent.status()["gpus"][0]["total_bytes"]
    agent.daemon.process.terminate()
    assert agent.daemon.wait() == 0
    eventually(lambda: int(agent.simulator("free", "0")) == whole, "the keeper to hold nothing")


@pytest.mark.parametrize("keeper", [False, True], ids=["alone", "with a keeper"])
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=lambda stop: stop.name)
def test_tenants_keep_data_and_limits_across_a_restart(start_agent, stop, keeper):
    agent = start_agent("--simulate", "1x8Gi", keeper=keeper)
    tenants = [
        agent.tenant(f"--name {a} --memory 3Gi --allocator {a}") for a in ("arena", "driver")
    ]
    for tenant in tenants:
        for command in ("alloc kept 8", "fill kept 5", "alloc a 1024"):
            assert tenant.do(command) == "ok"
    capacity = agent.metric("gpuslice_gpu_capacity_bytes")
    agent.daemon.process.send_signal(stop)
    assert agent.daemon.wait() == (0 if stop == signal.SIGTERM else -stop)
    for tenant in tenants:
        assert tenant.do("check kept 5") == "ok"
        tenant.send("alloc b 1024")

    agent.start()
    for tenant in tenants:
        assert tenant.line() == "alloc b 1024: ok", "a call waits for the agent"
        assert tenant.do("alloc c 1024") == OUT_OF_MEMORY
        assert tenant.do("free a") == tenant.do("alloc c 1024") == tenant.do("check kept 5") == "ok"
    assert agent.metric("gpuslice_gpu_capacity_bytes") == capacity
    assert agent.metric("gpuslice_slice_kills_total") == 0
    assert [tenant.wait() for tenant in tenants] == [0, 0]
    assert agent.status()["slices"] == []
    eventually(lambda: int(agent.simulator("free", "0")) == 384 * MIB, "the card to be held")


def test_a_slice_whose_run_ended_while_the_agent_was_away_ends(agent):
    tenant = agent.tenant("--memory 7Gi")
    assert tenant.do("alloc a 4096") == "ok"
    agent.daemon.kill()
    assert tenant.wait() == 0
    agent.start()
    assert agent.cli("run", "--memory", "7Gi", "true").returncode == 0


def churn(tenant, done):
    """Allocates, checks and frees, in sizes that take the agent to split and merge chunks."""
    for turn in itertools.count():
        byte, size = turn % 251, 1 + turn % 7
        for command in (
            *(f"alloc a {size}", f"fill a {byte}", f"alloc b {300 + 90 * size}", "free b"),
            *(f"check a {byte}", "free a"),
        ):
            assert tenant.do(command) == "ok", command
        if done:
            return turn


def test_kills_in_the_middle_of_requests_lose_nothing(agent):
    owner = owner_of_a_buffer(agent)
    busy = [agent.tenant(f"--memory 2Gi --allocator {name}") for name in ("arena", "driver")]
    assert [tenant.do("devices") for tenant in busy] == ["1", "1"]
    dice, done = random.Random(1), []
    with concurrent.futures.ThreadPoolExecutor() as pool:
        churns = [pool.submit(churn, tenant, done) for tenant in busy]
        try:
            for _ in range(20):
                time.sleep(dice.uniform(0, 0.1))
                if dice.random() < 0.3:
                    agent.keeper.kill()
                    agent.start_keeper()
                    eventually(lambda: "lost the keeper" in agent.log(), "the agent to notice")
                eventually(lambda: agent.status()["keeper"], "the keeper to be filled")
                agent.daemon.kill()
                agent.start()
        finally:
            done.append(True)
        assert all(turns.result() > 0 for turns in churns)
    assert agent.metric("gpuslice_slice_kills_total") == 0
    assert_unharmed(owner)
    assert_all_returns(agent, owner, *busy)


@pytest.mark.parametrize("damage", ["truncated", "corrupt", "deleted"])
def test_the_keeper_makes_up_for_a_bad_ledger(agent, damage):
    owner = owner_of_a_buffer(agent)
    agent.daemon.kill()
    ledger = agent.state / "ledger"
    whole = ledger.read_bytes()
    ledger.unlink()
    if damage != "deleted":
        ledger.write_bytes(whole[:40] if damage == "truncated" else whole.replace(b"own", b"OWN"))
    agent.start()
    assert f"the ledger {ledger} is" in agent.log()
    assert agent.metric("gpuslice_ledger_healthy") == (damage == "deleted")
    assert_unharmed(owner)
    assert_all_returns(agent, owner)


def test_with_no_keeper_a_bad_ledger_stops_the_agent_and_no_tenant(start_agent):
    agent = start_agent("--simulate", "1x8Gi")
    tenant = agent.tenant("--memory 2Gi")
    assert tenant.do("alloc kept 8") == tenant.do("fill kept 5") == "ok"
    agent.daemon.kill()
    ledger = agent.state / "ledger"
    whole = ledger.read_bytes()
    ledger.write_bytes(whole[:-1])
    command = [BUILD / "bin/gpuslice-agent", "--state-dir", agent.state, *agent.flags]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert refused.returncode == 1
    assert f"cannot use the ledger {ledger}: it is cut short or damaged" in refused.stderr
    assert tenant.do("check kept 5") == "ok"
    ledger.write_bytes(whole)
    agent.start()
    assert tenant.do("alloc more 1024") == "ok"


@contextlib.contextmanager
def on_a_small_disk(agent):
    """Runs the agent with its state on 8 MiB, and the simulated GPU's elsewhere."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m,mode=755", "tmpfs", agent.state]
    if subprocess.run(mount, capture_output=True).returncode != 0:
        agent.state.rmdir()
        pytest.skip("a disk of its own needs the right to mount a tmpfs")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", agent.state], check=True)


def test_a_full_disk_refuses_changes_and_harms_no_tenant(tmp_path):
    agent = Agent("--simulate", "1x8Gi", keeper=True)
    with contextlib.ExitStack() as stack:
        disk = stack.enter_context(contextlib.ExitStack())
        disk.enter_context(on_a_small_disk(agent))
        (agent.state / "sim").symlink_to(tmp_path)
        stack.enter_context(agent)
        stack.callback(disk.close)
        owner, leaver = owner_of_a_buffer(agent), agent.tenant("--memory 1Gi")
        assert leaver.do("alloc a 8") == "ok"
        with open(agent.state / "ballast", "wb") as ballast:
            disk_space = os.statvfs(agent.state)
            os.posix_fallocate(ballast.fileno(), 0, disk_space.f_bavail * disk_space.f_frsize)

        for done in (agent.cli("resize", "owner", "3Gi"), agent.cli("run", "--memory=1Gi", "true")):
            assert done.returncode != 0 and "No space left on device" in done.stderr
        assert agent.slice("owner")["bytes"] == 2 * GIB
        assert leaver.wait() == 0
        assert agent.metric("gpuslice_ledger_healthy") == 0
        agent.daemon.kill()
        agent.start()
        assert_unharmed(owner)

        (agent.state / "ballast").unlink()
        eventually(lambda: agent.metric("gpuslice_ledger_healthy"), "the ledger to be written")
        assert agent.cli("resize", "owner", "3Gi").returncode == 0
        assert_all_returns(agent, owner)


def test_the_gpus_of_another_simulation_are_not_taken_for_lost(agent):
    agent.daemon.kill()
    agent.flags = ("--simulate", "2x4Gi")
    agent.start()
    assert [gpu["fault"] for gpu in agent.status()["gpus"]] == ["", ""]


def test_a_chosen_gpu_that_is_lost_does_not_keep_the_next_agent_from_the_others(start_agent):
    agent = start_agent("--simulate", "3x8Gi", "--only-gpus", "0,1", keeper=True)
    owner = owner_of_a_buffer(agent)
    agent.daemon.kill()
    agent.simulator("lose", "1")
    agent.start()
    assert [bool(gpu["fault"]) for gpu in agent.status()["gpus"]] == [False, True]
    assert_unharmed(owner)
