"""Peer access on machines of eight GPUs."""

import pytest
from gpuslice import Access, GrowableBuffer, Location, Pool, Status
from library_harness import MiB, read, refused, write

GPUS = range(8)
connected = pytest.mark.parametrize(
    "topology",
    [
        pytest.param(name, marks=pytest.mark.machine(f"8x2Gi,topology={name}"))
        for name in ("nvswitch", "pairs", "pcie")
    ],
)


def readers(address):
    return {gpu for gpu in GPUS if read(address, gpu) is not None}


def writers(address):
    return {gpu for gpu in GPUS if write(address, 1, gpu)}


@connected
def test_only_peers_reach_a_buffer_and_what_is_added_to_it(topology):
    buffer = GrowableBuffer(2 * MiB, device=2, reserve=4 * MiB, peers=[3, 7])
    buffer.add_peers([0], Access.READ)

    def expect(reading, writing):
        for offset in range(0, buffer.size, 2 * MiB):
            assert readers(buffer.address + offset) == reading
            assert writers(buffer.address + offset) == writing
        assert {gpu for gpu in GPUS if buffer.access_from(gpu) != Access.NONE} == reading

    expect({0, 2, 3, 7}, {2, 3, 7})
    buffer.grow(4 * MiB)
    expect({0, 2, 3, 7}, {2, 3, 7})
    buffer.remove_peers([2, 7])
    buffer.grow(6 * MiB, allow_move=True)
    expect({0, 2, 3}, {2, 3})
    buffer.replace_peers(GPUS)
    expect(set(GPUS), set(GPUS))
    buffer.replace_peers([])
    expect({2}, {2})


@connected
def test_only_peers_reach_a_pool(topology):
    pool = Pool(device=2)
    earlier = pool.alloc(MiB)
    pool.add_peers([3, 7])
    later = pool.alloc(MiB)
    assert writers(earlier.address) == writers(later.address) == {2, 3, 7}
    pool.replace_peers([3])
    assert readers(earlier.address) == readers(later.address) == {2, 3}
    assert pool.access_from(7) == Access.NONE


@pytest.mark.machine("8x2Gi,topology=none")
def test_an_unreachable_peer_is_named():
    message = "GPU 5 has no peer access to GPU 2"
    with refused(Status.UNREACHABLE_PEER, message):
        GrowableBuffer(MiB, device=2, peers=[5])
    buffer = GrowableBuffer(MiB, device=2, peers=[2])
    for owner in (buffer, Pool(device=2)):
        with refused(Status.UNREACHABLE_PEER, message):
            owner.add_peers([5])
        owner.remove_peers(GPUS)
        assert owner.access_from(5) == Access.NONE
    assert readers(buffer.address) == {2}


@pytest.mark.machine("8x2Gi,topology=none")
def test_host_memory_needs_no_path_between_gpus():
    buffer = GrowableBuffer(MiB, device=2, location=Location.HOST, peers=[5])
    assert writers(buffer.address) == {2, 5}
