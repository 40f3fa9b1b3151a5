"""The library under `gpuslice run`: the budget, and named buffers."""

import itertools

import pytest
from gpuslice import (
    Access,
    Buffer,
    GrowableBuffer,
    HandleType,
    Location,
    NamedBuffer,
    NotFoundError,
    OutOfMemoryError,
    Pool,
    Status,
)
from library_harness import GiB, MiB, Process, context, read, refused, write

# Room for three contexts and one buffer of SIZE, and never for two such buffers.
pytestmark = pytest.mark.in_slice("2x16Gi", "--memory", "4Gi")
SIZE = 2 * GiB + 2 * MiB
LAST = SIZE - 8


def grown(size):
    buffer = GrowableBuffer(2 * MiB)
    buffer.grow(size, allow_move=True)
    return buffer


DEVICE_MEMORY = {
    "growable": GrowableBuffer,
    "grown": grown,
    "exportable": lambda size: GrowableBuffer(size, handle_type=HandleType.AUTO),
    "plain": Buffer.on_device,
    "managed": Buffer.managed,
    "pool": lambda size: Pool().alloc(size),
    "named": lambda size: NamedBuffer.create(f"buffer-{next(names)}", size),
}
names = itertools.count()
held = []  # What a child process keeps open between requests.


def start_writing(commit):
    buffer = NamedBuffer.create("weights", SIZE)
    held.append(buffer)
    assert write(buffer.address, 1) and write(buffer.address + LAST, 2)
    if commit:
        buffer.commit()


def visit(access, value):
    """Returns the size and the last value, and whether that could be replaced."""
    with NamedBuffer.open("weights", access=access) as buffer:
        return buffer.size, read(buffer.address + LAST), write(buffer.address + LAST, value)


@pytest.mark.parametrize("kind", DEVICE_MEMORY)
def test_device_memory_is_charged_to_one_budget(kind):
    context(0)
    with DEVICE_MEMORY[kind](SIZE):
        for other in DEVICE_MEMORY.values():
            with pytest.raises(OutOfMemoryError):
                other(SIZE)
    assert GrowableBuffer(SIZE).size == SIZE


def test_host_memory_is_not_charged():
    buffers = [GrowableBuffer(8 * GiB, location=Location.HOST_NUMA), Buffer.pinned(8 * GiB)]
    buffers.append(GrowableBuffer(SIZE))
    assert all(write(buffer.address, 1) for buffer in buffers)


def test_a_refused_growth_changes_nothing():
    buffer = GrowableBuffer(2 * MiB, reserve=8 * GiB)
    assert write(buffer.address, 3)
    before = buffer.info()
    with pytest.raises(OutOfMemoryError):
        buffer.grow(8 * GiB)
    assert buffer.info() == before
    buffer.grow(SIZE)
    assert read(buffer.address) == 3


def test_a_committed_buffer_survives_its_writer():
    with Process() as writer:
        writer(start_writing, True)
        writer.kill()
    with pytest.raises(OutOfMemoryError):
        GrowableBuffer(SIZE)
    with refused(Status.ALREADY_EXISTS, "weights"):
        NamedBuffer.create("weights", MiB)
    with Process() as successor:
        assert successor(visit, Access.READ, 3) == (SIZE, 2, False)
        assert successor(visit, Access.READ_WRITE, 4) == (SIZE, 2, True)
    assert visit(Access.READ, 5) == (SIZE, 4, False)


def test_an_uncommitted_buffer_is_never_opened():
    with Process() as writer:
        writer(start_writing, False)
        with refused(Status.NOT_COMMITTED, "weights"):
            NamedBuffer.open("weights")
        writer.kill()
    with pytest.raises(NotFoundError):
        NamedBuffer.open("weights")
    start_writing(False)  # The name and the memory are free again.
    held.pop().close()
    with pytest.raises(NotFoundError):
        NamedBuffer.open("weights")


def test_removal_frees_the_name_and_then_the_memory():
    with Process() as writer:
        writer(start_writing, True)
    reader = NamedBuffer.open("weights")
    NamedBuffer.remove("weights")
    for call in (NamedBuffer.open, NamedBuffer.remove):
        with pytest.raises(NotFoundError):
            call("weights")
    assert read(reader.address + LAST) == 2
    with pytest.raises(OutOfMemoryError):
        GrowableBuffer(SIZE)
    reader.close()
    assert GrowableBuffer(SIZE).size == SIZE


@pytest.mark.in_slice("8x16Gi,topology=pairs", "--memory", "4Gi", "--gpus", "2")
def test_peers_within_a_slice():
    with NamedBuffer.create("shared", 5 * MiB, device=1) as buffer:
        buffer.add_peers([0])
        assert write(buffer.address + 4 * MiB, 8, gpu=0)
        buffer.commit()
    with NamedBuffer.open("shared") as buffer:
        assert buffer.device == 1
        with refused(Status.NOT_PERMITTED, "read-only"):
            buffer.add_peers([0], Access.READ_WRITE)
        buffer.add_peers([0])
        assert read(buffer.address + 4 * MiB, gpu=0) == 8
        assert not write(buffer.address, 9, gpu=0)
        buffer.remove_peers([0])
        assert read(buffer.address, gpu=0) is None
        for outside in (lambda: buffer.add_peers([2]), lambda: GrowableBuffer(MiB, device=2)):
            with refused(Status.INVALID_DEVICE, "GPU 2"):
                outside()
