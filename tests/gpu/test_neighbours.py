"""What one program can and can't do to another's memory."""

import time

import card
import pytest
from harness import GIB, MIB, TENANT, Program, eventually

pytestmark = pytest.mark.real_gpu


@pytest.mark.parametrize("mode", ["once", "loop"])
def test_a_program_without_the_shim_takes_no_chunks(start_agent, mode):
    agent = start_agent("--only-gpus", "0", keeper=True)
    each = agent.room() // 8 // (2 * MIB) * 2
    hog = Program(*card.python("hog.py", mode))
    try:
        hog.report()
        assert card.free_bytes() < 8 * MIB
        tenants = [agent.run(f"--memory {each}Mi", *card.python("churn.py", i)) for i in range(8)]
        for tenant in tenants:
            tenant.report()

        failed = {}
        # A context is a loan too, so a looping hog starts its loop only once they have theirs.
        hog.send("")
        hog.report()
        for kind in ("chunks", "loans"):
            for tenant in tenants:
                tenant.send(kind)
            reports = [tenant.report() for tenant in tenants]
            failed[kind] = sum(report["failed"] for report in reports)
            tried = sum(report["tried"] for report in reports)
            hog.send("")
            held = hog.report()["held"] // MIB
            print(f"\nhog {mode}, {kind}: {failed[kind]} of {tried} failed; it holds {held} MiB")
        assert failed["chunks"] == 0
        if mode == "once":
            assert failed["loans"] == 0
        # A hog that never stops can take lent memory. It is reported, and nobody else is blamed.
        assert [tenant.process.poll() for tenant in tenants] == [None] * 8
        assert agent.metric("gpuslice_gpu_unaccounted_bytes") >= (held - 64) * MIB
    finally:
        hog.kill()
    eventually(lambda: agent.metric("gpuslice_slice_missing_bytes") == 0, "the memory to return")
    for tenant in tenants:
        tenant.send("loans")
    assert [tenant.report()["failed"] for tenant in tenants] == [0] * 8


def test_an_ordinary_program_without_the_shim_gets_no_context(start_agent):
    start_agent("--only-gpus", "0", keeper=True)
    stranger = Program(TENANT, "info")
    assert stranger.line() == "info: CUDA_ERROR_OUT_OF_MEMORY"
    assert stranger.wait() == 0


def test_a_process_that_bypasses_the_shim_and_goes_over_is_killed(start_agent):
    agent = start_agent("--only-gpus", "0", keeper=True)
    modest, greedy = agent.tenant("--memory 2Gi"), agent.tenant("--memory 2Gi")
    assert modest.do("bypass 1024") == "ok"
    assert greedy.do("bypass 1024") == "ok"
    assert greedy.do("bypass 704") == "ok"  # With its context, about 200 MiB too much.
    went_over = time.monotonic()
    assert greedy.process.wait(30) == 137
    print(f"\nits command ended {time.monotonic() - went_over:.2f} s after it went over")
    assert "killed because" in greedy.errors()
    assert "KilledOverLimit" in agent.log()
    assert modest.do("alloc a 256") == "ok"
    assert modest.do("alloc b 512") == "CUDA_ERROR_OUT_OF_MEMORY"


def test_a_new_slice_reads_zeros_where_another_wrote(start_agent):
    agent = start_agent("--only-gpus", "0", keeper=True)
    # With the rest of the card taken, the second slice can only get the first one's memory.
    filler = agent.tenant(f"--memory {(agent.room() - 4 * GIB) // MIB}Mi")
    assert filler.do("devices") == "1"
    for _ in range(2):
        tenant = agent.tenant("--memory 4Gi --name tenant")
        for command in ("alloc a 3400", "check a 0", "fill a 165", "check a 165"):
            assert tenant.do(command) == "ok", command
        assert tenant.wait() == 0
        eventually(lambda: agent.slice("tenant") is None, "its slice to end")


def test_nvidia_smi_shows_only_the_slice(start_agent):
    agent = start_agent("--only-gpus", "0", keeper=True)
    assert agent.tenant("--memory 2Gi").do("alloc a 100") == "ok"
    script = """
        coproc { exec "$0" "alloc a 1024" hold; }
        read -r <&"${COPROC[0]}"
        echo "$COPROC_PID"
        nvidia-smi --query-gpu=memory.total,memory.used --format=csv,noheader,nounits
        nvidia-smi --query-compute-apps=pid,used_memory --format=csv,noheader,nounits | xargs
        nvidia-smi | grep -c -E "/ +4096MiB|tenant"
        read -r
    """
    shell = agent.run("--memory 4Gi --name shown", "bash", "-c", script, TENANT)
    pid, memory, processes, table_lines = (shell.line() for _ in range(4))
    share = agent.slice("shown")["shares"][0]
    assert memory == f"4096, {share['used_bytes'] // MIB}"
    assert processes == f"{pid}, {1024 + share['lent_bytes'] // MIB}"
    assert table_lines == "2"
