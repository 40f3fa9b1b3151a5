"""Slices take turns on simulated GPUs, whose kernels take time.

These compare the agent's counters with each other. None depends on how fast the machine is.
"""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
from fake_mps import path_with_fake_mps
from harness import BUILD, TENANT, eventually
from isolation import run_isolated


@pytest.fixture
def agent(start_agent):
    return start_agent("--simulate", "1x80Gi", keeper=True)


def times(agent):
    return {
        each["spec"]["name"]: (each["gpu_seconds"], each["wait_seconds"])
        for each in agent.status()["slices"]
    }


def hog(agent, flags, work="queue", processes=1):
    script = f'"$0" info "{work} 1000000" & ' * processes + "wait"
    program = agent.run(flags, "sh", "-c", script, TENANT)
    for _ in range(processes):
        assert program.line().startswith("info: total=")
    return program


def used_from_now(agent, seconds=1.5):
    """Returns each slice's GPU seconds from now until they come to `seconds`."""
    # What the first queued while it was alone has no gates.
    eventually(lambda: all(ran > 0 for ran, _ in times(agent).values()), "all to take turns")
    before = times(agent)

    def since():
        used = {name: each[0] - before[name][0] for name, each in times(agent).items()}
        return sum(used.values()) >= seconds and used

    return eventually(since, "the GPU to be used")


def behind_its_gate(agent):
    """Returns a tenant with queued work, whose gate is closed for 99% of the time."""
    tenant = agent.tenant("--name limited --memory 2Gi --compute-limit 1%")
    assert tenant.do("info").startswith("total=")
    eventually(lambda: tenant.do("queue 5") and times(agent)["limited"][1] > 0, "a closed gate")
    assert tenant.do("queue 200") == "ok"
    return tenant


@pytest.mark.parametrize(("work", "processes"), [("queue", 1), ("queue", 3), ("replay", 1)])
def test_time_follows_memory(agent, work, processes):
    hog(agent, "--name large --memory 30Gi")
    hog(agent, "--name small --memory 10Gi", work, processes)
    used = used_from_now(agent)
    assert used["large"] / used["small"] == pytest.approx(3, rel=0.25)
    assert agent.metric("gpuslice_slice_gpu_seconds_total", slice="large") >= used["large"]
    assert agent.metric("gpuslice_slice_wait_seconds_total", slice="small") > used["small"]


def test_a_resize_changes_the_share(agent):
    hog(agent, "--name first --memory 10Gi")
    hog(agent, "--name second --memory 10Gi")
    assert agent.cli("resize", "second", "40Gi").returncode == 0
    used = used_from_now(agent)
    assert used["second"] / used["first"] == pytest.approx(4, rel=0.25)


def test_a_limit_holds_on_an_idle_gpu_and_after_a_restart(agent):
    hog(agent, "--name limited --memory 2Gi --compute-limit 30%")

    def is_at_its_limit():
        ran, waited = times(agent)["limited"]
        return ran > 0.5 and waited / ran == pytest.approx(7 / 3, rel=0.2)

    eventually(is_at_its_limit, "it to run for 30% of the time")
    agent.daemon.kill()
    time.sleep(0.2)  # What it queues meanwhile has no gates.
    agent.start()
    eventually(is_at_its_limit, "it to make up for that")


def taking_turns(agent, name):
    tenant = agent.tenant(f"--name {name} --memory 2Gi --compute-limit 99%")
    eventually(lambda: tenant.do("queue 5") and times(agent)[name][0] > 0, "it to take turns")
    assert tenant.do("sync") == "ok"
    return tenant


def settled_time(agent, name):
    def unchanged():
        before = times(agent)[name][0]
        time.sleep(0.2)
        return times(agent)[name][0] == before and before

    return eventually(unchanged, "it to be charged no more")


def test_a_kernel_counts_when_its_program_waits_for_it_only_later(agent):
    tenant = taking_turns(agent, "late")
    for _ in range(5):
        assert tenant.do("long 300") == "ok"
        time.sleep(0.01)
        assert tenant.do("sync") == "ok"
    assert times(agent)["late"][0] > 0.5


def test_a_kernel_that_nothing_follows_counts_until_it_ends(agent):
    tenant = taking_turns(agent, "unwatched")
    assert tenant.do("long 2000") == "ok"
    eventually(lambda: times(agent)["unwatched"][0] > 0.5, "the kernel to be counted")
    settled_time(agent, "unwatched")
    assert tenant.do("sync") == "ok"


def test_a_stopped_process_is_not_charged_for_ever_for_its_last_kernel(agent):
    tenant = taking_turns(agent, "stopped")
    assert tenant.do("long 600000") == "ok"
    eventually(lambda: times(agent)["stopped"][0] > 0.2, "the kernel to be counted")
    os.killpg(tenant.process.pid, signal.SIGSTOP)
    paused = settled_time(agent, "stopped")
    os.killpg(tenant.process.pid, signal.SIGCONT)
    eventually(lambda: times(agent)["stopped"][0] > paused + 0.2, "it to be counted again")


def test_a_context_that_has_faulted_is_charged_no_more(agent):
    tenant = taking_turns(agent, "faulty")
    # As after a fault, the marks that follow this kernel are never reached.
    assert tenant.do("long 600000") == tenant.do("queue 20") == "ok"
    eventually(lambda: times(agent)["faulty"][0] > 0.2, "it to be charged")
    agent.simulator("fail", "cuCtxSynchronize", "700")
    assert tenant.do("sync") == "CUDA_ERROR_ILLEGAL_ADDRESS"
    hog(agent, "--name other --memory 2Gi")
    before = times(agent)["faulty"][0]
    eventually(lambda: times(agent)["other"][0] > 0.3, "the neighbour to be charged")
    assert times(agent)["faulty"][0] < before + 0.1


def test_low_priority_gets_what_is_left(agent):
    hog(agent, "--name low --memory 30Gi --compute-priority LOW")
    hog(agent, "--name normal --memory 10Gi")
    used = used_from_now(agent)
    assert used["low"] < 0.15 * used["normal"]


@pytest.mark.parametrize("stop", ["SIGKILL", "SIGTERM", "SIGSTOP"])
def test_work_goes_on_without_the_agent(agent, stop):
    tenant = behind_its_gate(agent)
    agent.daemon.process.send_signal(signal.Signals[stop])
    try:
        assert tenant.do("sync") == "ok"
    finally:
        agent.daemon.process.send_signal(signal.SIGCONT)


def test_a_stopped_tenant_holds_up_nobody(agent):
    stopped = hog(agent, "--name stopped --memory 70Gi --compute-priority high")
    hog(agent, "--name other --memory 1Gi")
    os.killpg(stopped.process.pid, signal.SIGSTOP)
    before = times(agent)["other"]
    ran, waited = eventually(lambda: (t := times(agent)["other"])[0] > before[0] + 1 and t, "it")
    assert waited - before[1] < ran - before[0]


@pytest.mark.parametrize("flags", [(), ("--no-fair-compute",)], ids=["apart", "turned off"])
def test_nobody_waits_where_no_turns_are_needed(start_agent, flags):
    agent = start_agent("--simulate", "1x80Gi" if flags else "2x8Gi", *flags)
    tenants = [agent.tenant(f"--name {name} --memory 6Gi") for name in "ab"]
    for command in ("info", "queue 200", "sync"):
        assert not [each for each in tenants if each.do(command).startswith("CUDA_ERROR")]
    assert [waited for _, waited in times(agent).values()] == [0, 0]


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--compute-limit", "30", "is not a whole percentage from 1% to 100%, such as 30%"),
        ("--compute-limit", "0%", "is not a whole percentage"),
        ("--compute-priority", "urgent", "is not high, normal or low"),
    ],
)
def test_a_wrong_setting_is_refused(agent, flag, value, message):
    done = agent.cli("run", "--memory", "1Gi", flag, value, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert flag in done.stderr and message in done.stderr


def test_without_mps_a_concurrent_slice_takes_turns_and_says_so(agent):
    tenant = agent.tenant("--memory 2Gi --concurrent")
    assert tenant.do("queue 1") == tenant.do("sync") == "ok"
    eventually(lambda: "gpuslice-mps isn't running" in tenant.errors(), "the warning")


@pytest.fixture
def mps_path(tmp_path):
    return {"PATH": path_with_fake_mps(tmp_path)}


def test_an_mps_server_outlives_the_agent_and_ends_with_its_last_client(agent, mps_path):
    agent.start_mps(mps_path)

    def servers():
        return list(Path(agent.state).glob("mps/*/pipes/control"))

    first = agent.tenant("--memory 2Gi --concurrent")
    assert first.do("queue 1") == "ok"
    started = servers()
    assert len(started) == 1
    agent.daemon.kill()
    agent.start()
    second = agent.tenant("--memory 2Gi --concurrent")
    assert second.do("queue 1") == first.do("sync") == "ok"
    first.kill()
    assert second.do("sync") == "ok"
    assert servers() == started
    assert second.wait() == 0
    eventually(lambda: not servers(), "the server to end")


ASK_FOR_SERVERS = """
import os, socket, sys, time
path = sys.argv[1] + "/mps/socket"
while not os.path.exists(path): time.sleep(0.01)
def pipes(namespace):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
        link.connect(path)
        link.send(b"GPU-a " + namespace)
        return socket.recv_fds(link, 1024, 1)[1][0]
first, again, other = pipes(b"red"), pipes(b"red"), pipes(b"blue")
print(os.path.sameopenfile(first, again), os.path.sameopenfile(first, other))
print(*os.listdir(f"/proc/self/fd/{first}/../../.."))
"""


def test_a_pod_gets_its_namespaces_pipes_and_no_way_out_of_them(tmp_path, mps_path):
    (tmp_path / "ask.py").write_text(ASK_FOR_SERVERS)
    script = f"""
        {BUILD}/bin/gpuslice-mps --state-dir $PWD/s 2>/dev/null &
        {sys.executable} ask.py s
        kill $!; wait
    """
    done = run_isolated(script, tmp_path, mps_path)
    assert done.stdout == "True False\ncontrol\n"
