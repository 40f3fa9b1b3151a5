"""Programs that take turns on a held card."""

import shutil
import time

import card
import pytest
from harness import eventually

pytestmark = pytest.mark.real_gpu

KINDS = ("kernels", "waiting", "cooperative", "graphs", "copies", "restless")


@pytest.fixture
def agent(start_agent):
    return start_agent("--only-gpus", "0", keeper=True)


def start(agent, kind, flags="", env=None):
    flags = f"--memory 4Gi --name {kind} {flags}"
    return agent.run(flags, *card.python("turns.py", kind), env=env)


def go_on(*programs, rounds=20):
    for program in programs:
        program.send(rounds)
    for program in programs:
        assert program.report(40)["alive"], program.errors()


def test_every_kind_of_work_goes_on_and_takes_turns(agent):
    programs = [start(agent, kind) for kind in KINDS]
    go_on(*programs)
    go_on(*programs)
    for kind in KINDS:
        shown = agent.slice(kind)
        assert shown["gpu_seconds"] > 0 and shown["wait_seconds"] > 0, shown
    assert [program.wait() for program in programs] == [0] * len(KINDS)


def test_a_slice_that_is_alone_is_charged_and_never_waits(start_agent):
    agent = start_agent("--only-gpus", "0", keeper=True, alone=True)
    go_on(start(agent, "kernels"))
    eventually(lambda: agent.slice("kernels")["gpu_seconds"] > 1, "its time to be counted", 10)
    assert agent.slice("kernels")["wait_seconds"] == 0


@pytest.mark.parametrize(
    "kinds", [("long", "unwatched", "after_legacy", "uploading"), ("filling", "streaming")]
)
def test_work_whose_end_no_mark_shows_costs_the_same(start_agent, kinds):
    agent = start_agent("--only-gpus", "0", keeper=True, alone=True)
    costs = {}
    for kind in kinds:
        program = start(agent, kind, "--compute-limit 30%")
        seen = []
        for rounds in (3, 25):
            program.send(rounds)
            seen.append((program.report(40)["rounds"], agent.slice(kind)["gpu_seconds"]))
        costs[kind] = (seen[1][1] - seen[0][1]) / (seen[1][0] - seen[0][0])
        assert program.wait() == 0
    print(f"GPU seconds for each round: {costs}")
    assert costs == pytest.approx(dict.fromkeys(kinds, costs[kinds[0]]), rel=0.1)


def test_kernels_wait_for_each_other_through_one_queue(agent):
    one_queue = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    programs = [start(agent, "waiting", "--compute-limit 30%", one_queue), start(agent, "kernels")]
    go_on(*programs, rounds=100)


def test_a_process_is_checkpointed_beside_a_busy_neighbour(agent):
    neighbour = start(agent, "kernels")
    program = agent.run("--memory 4Gi --name counter", *card.python("counter.py"))
    go_on(neighbour)
    for line in ("", "checkpoint self", "checkpoint other"):
        program.send(line)
        assert program.report(40)["counting"], program.errors()
    assert agent.slice("counter")["wait_seconds"] > 0


def test_training_goes_on_through_kills_of_the_agent_with_a_gate_closed(agent):
    job = start(agent, "training", "--compute-limit 30%")
    # Its rounds of 9 ms take 0.9 s, so it is nearly always behind its gate.
    limited = start(agent, "kernels", "--compute-limit 1%")
    go_on(job, rounds=3)
    for _ in range(10):
        eventually(lambda: agent.slice("training")["wait_seconds"] > 0.05, "a closed gate")
        go_on(limited, rounds=1)
        killed = time.monotonic()
        agent.daemon.kill()
        go_on(limited, rounds=1)
        print(f"its round ended {time.monotonic() - killed:.3f} s after the kill")
        go_on(job, rounds=3)
        agent.start()


@pytest.mark.skipif(not shutil.which("nvidia-cuda-mps-control"), reason="there is no MPS")
def test_concurrent_slices_share_a_server_that_outlives_the_agent(agent):
    agent.start_mps()
    programs = [start(agent, kind, "--concurrent") for kind in ("kernels", "graphs")]
    tenant = agent.tenant("--memory 2Gi --concurrent")
    try:
        go_on(*programs)
        assert tenant.do("alloc a 1024") == "ok"
        assert tenant.do("alloc b 512") == "CUDA_ERROR_OUT_OF_MEMORY"
        assert "NotConcurrent" not in agent.log()
        assert "MPS" not in "".join(each.errors() for each in (*programs, tenant))
        assert len(list(agent.state.glob("mps/*/pipes"))) == 1
        agent.daemon.kill()
        go_on(*programs)
        agent.start()
        go_on(*programs)
        assert agent.metric("gpuslice_slice_missing_bytes") == 0
        assert "WithoutSlice" not in agent.log()
    finally:
        # A client that is killed at work can take the server with it.
        codes = [program.wait() for program in (*programs, tenant)]
    assert codes == [0, 0, 0]
    eventually(lambda: not list(agent.state.glob("mps/*/pipes")), "the server to end")
