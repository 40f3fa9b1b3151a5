"""A neighbour gets neither a slice's bytes nor its memory."""

import pytest
from harness import GIB, MIB, Program, eventually
from shim_harness import ALLOCATORS, CTYPES_TENANT, with_context

MIXED = "fill 700 2 130 18 1 66"


def test_an_ipc_handle_gives_nothing_to_another_slice(start_agent):
    agent = start_agent("--simulate", "1x16Gi")
    owner, other = (with_context(agent, "--memory 4Gi") for _ in range(2))
    assert owner.do("alloc 8") == "ok"
    assert other.do(f"open {owner.do('export')}") == "CUDA_ERROR_INVALID_VALUE"


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_new_slice_reads_zeros(start_agent, allocator):
    agent = start_agent("--simulate", "1x2Gi")  # Too small to keep the two apart.
    flags = f"--memory 1200Mi --allocator {allocator}"
    first = agent.tenant(flags)
    assert [first.do(step) for step in ("alloc a 600", "fill a 7", "check a 7")] == ["ok"] * 3
    assert first.wait() == 0
    eventually(lambda: not agent.status()["slices"], "the slice to end")
    second = agent.tenant(flags)
    assert second.do("alloc a 600") == second.do("check a 0") == "ok"


@pytest.fixture
def agent(start_agent):
    return start_agent("--simulate", "1x16Gi")


@pytest.fixture
def sold_out(agent):
    """Returns tenants that have a whole card and are yet to use CUDA, and a shim-less process."""
    each = agent.status()["gpus"][0]["capacity_bytes"] // 4 // (2 * MIB) * 2
    tenants = [agent.run(f"--memory {each}Mi", *CTYPES_TENANT) for _ in range(4)]
    eventually(lambda: len(agent.status()["slices"]) == 4, "the slices")
    hog = Program(*CTYPES_TENANT, env={"LD_LIBRARY_PATH": str(agent.state / "sim")})
    agent.programs.append(hog)
    assert hog.do("init") == "ok"
    return tenants, hog


def assert_can_fill(tenant):
    for _ in range(2):
        free = int(tenant.do("free_mib"))
        assert free * MIB > 3 * GIB
        assert int(tenant.do(MIXED)) >= free - 2
        assert tenant.do("release") == "ok"


def test_tenants_start_and_fill_their_slices_after_a_hog(sold_out):
    tenants, hog = sold_out
    assert hog.do("hog") == "ok"
    for tenant in tenants:
        assert tenant.do("context") == "ok"
        assert tenant.do("create 100") == "ok"
        assert_can_fill(tenant)


def test_a_slice_that_lacks_a_little_can_still_borrow(agent, sold_out):
    (tenant, *_), hog = sold_out
    assert tenant.do("context") == tenant.do("create 16") == hog.do("hog") == "ok"
    agent.simulator("fail", "cuMemCreate", "2", "times=1000000", "program=gpuslice-agent")
    assert tenant.do("destroy") == "ok"
    assert tenant.do("alloc 8192") == "CUDA_ERROR_OUT_OF_MEMORY"  # This empties its caches.
    assert hog.do("hog") == "ok"
    agent.simulator("clear")
    for mib in (2, 100, 1024):
        assert agent.metric("gpuslice_slice_missing_bytes") > 0
        assert tenant.do(f"create {mib}") == tenant.do("destroy") == "ok"


def test_tenants_fill_their_slices_beside_a_hog_that_never_stops(sold_out):
    tenants, hog = sold_out
    for tenant in tenants:
        assert tenant.do("context") == "ok"
    assert hog.do("hog") == hog.do("keep_hogging") == "ok"
    for tenant in tenants:
        assert_can_fill(tenant)
