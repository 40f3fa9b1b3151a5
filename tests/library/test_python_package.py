"""What the Python package adds to the C API: lifetimes, views and checks of numbers."""

import os
import sys
import types

import pytest
from gpuslice import (
    Access,
    Buffer,
    Chunk,
    GrowableBuffer,
    HandleType,
    Location,
    NamedBuffer,
    OutOfMemoryError,
    Pool,
    Status,
)
from library_harness import GiB, MiB, context, free_memory, read, refused, sim_control, sim_dir

pytestmark = pytest.mark.machine("2x2Gi")


def test_options_reach_the_library():
    info = GrowableBuffer(
        3 * MiB,
        device=1,
        reserve=9 * MiB,
        alignment=GiB,
        handle_type=HandleType.POSIX_FD,
        access=Access.READ,
        recommended_granularity=True,
    ).info()
    assert (info.size, info.mapped_size, info.reserved_size) == (3 * MiB, 4 * MiB, 10 * MiB)
    assert (info.device, info.handle_type, info.access) == (1, HandleType.POSIX_FD, Access.READ)
    assert info.address % GiB == 0
    assert GrowableBuffer(MiB, address_hint=info.address).address == info.address
    assert GrowableBuffer(MiB, peers=[1], peer_access=Access.READ).access_from(1) == Access.READ
    with refused(Status.INVALID_ARGUMENT, "NUMA node 9"):
        GrowableBuffer(MiB, location=Location.HOST_NUMA, numa_node=9)
    with pytest.raises(OutOfMemoryError):
        Pool(max_size=32 * MiB).alloc(64 * MiB)
    with refused(Status.NO_SLICE, "gpuslice run"):
        NamedBuffer.open("weights")


@pytest.mark.machine("1x2Gi,nordma")
def test_a_missing_feature_is_named():
    with refused(Status.NOT_SUPPORTED, "GPU 0 doesn't support GPUDirect RDMA"):
        GrowableBuffer(MiB, rdma=True)


def test_values_that_ctypes_would_mangle_are_refused():
    for call in (
        lambda: GrowableBuffer(2**64 + 1),
        lambda: GrowableBuffer(MiB, reserve=-1),
        lambda: GrowableBuffer(MiB, device=2**32),
        lambda: GrowableBuffer(MiB, peers=[2**32 + 1]),
        lambda: NamedBuffer.remove("a\0b"),
        lambda: Buffer.from_chunks([Chunk(2 * MiB, b"short")], MiB),
    ):
        with refused(Status.INVALID_ARGUMENT):
            call()
    with pytest.raises(TypeError):
        GrowableBuffer(1.5)


def test_a_view_keeps_its_memory_alive():
    context(0)
    free = free_memory()
    for make in (GrowableBuffer, Buffer.on_device, lambda size: Pool().alloc(size)):
        with make(32 * MiB) as memory:
            view, address = memory.view(), memory.address
        with pytest.raises(ValueError, match="closed"):
            memory.view()
        interface = view.__cuda_array_interface__
        assert (interface["data"], interface["shape"]) == ((address, False), (32 * MiB,))
        assert read(address) == 0
        assert free_memory() == free - 32 * MiB
        del view
        assert free_memory() == free


def test_a_view_stops_a_move_but_not_growth():
    buffer = GrowableBuffer(MiB, reserve=4 * MiB)
    view = buffer.view()
    buffer.grow(4 * MiB, allow_move=True)
    with pytest.raises(BufferError):
        buffer.grow(8 * MiB, allow_move=True)
    del view
    with refused(Status.WOULD_MOVE):
        buffer.grow(8 * MiB)
    buffer.grow(8 * MiB, allow_move=True)
    assert buffer.size == 8 * MiB


def test_host_views():
    for make in (
        lambda: GrowableBuffer(MiB, location=Location.HOST),
        lambda: Buffer.pinned(MiB),
        lambda: Buffer.managed(MiB, preferred=Location.DEVICE),
    ):
        with make() as buffer:
            address, tail = buffer.address, buffer.host_view()[-8:]
        tail[0] = 7
        assert read(address + MiB - 8) == 7
        del tail
    assert GrowableBuffer(MiB, location=Location.HOST, access=Access.READ).host_view().readonly
    for unreachable in (
        GrowableBuffer(MiB),
        GrowableBuffer(MiB, location=Location.HOST, access=Access.NONE),
    ):
        with pytest.raises(BufferError):
            unreachable.host_view()


def test_pytorch_is_given_a_writable_view_and_the_device(monkeypatch):
    def as_tensor(view, device):
        address, read_only = view.__cuda_array_interface__["data"]
        return types.SimpleNamespace(data_ptr=lambda: address, seen=(read_only, device))

    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(as_tensor=as_tensor))
    buffer = GrowableBuffer(MiB, device=1, access=Access.READ)
    assert buffer.tensor().seen == (False, "cuda:1")
    assert buffer.view().__cuda_array_interface__["data"] == (buffer.address, True)


def test_a_failed_export_leaves_no_fd():
    buffer = GrowableBuffer(MiB, reserve=4 * MiB, handle_type=HandleType.POSIX_FD)
    buffer.grow(4 * MiB)
    sim_control(sim_dir(), "fail", "cuMemExportToShareableHandle", 999, "nth=2")
    fds = len(os.listdir("/proc/self/fd"))
    with refused(Status.FAILED, "export chunk 1"):
        buffer.export()
    assert len(os.listdir("/proc/self/fd")) == fds


def test_a_forked_child_leaves_the_parents_buffer_alone():
    buffer = GrowableBuffer(MiB)
    calls = sim_control(sim_dir(), "calls", "any")
    child = os.fork()
    if child == 0:
        buffer.close()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert sim_control(sim_dir(), "calls", "any") == calls
