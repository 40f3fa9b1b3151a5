"""Export and import between processes."""

import os
from multiprocessing.reduction import DupFd

import pytest
from gpuslice import Access, Buffer, Chunk, GrowableBuffer, HandleType, Location, Status
from harness import BUILD
from library_harness import MiB, Process, read, refused, sim_dir, write

SIZE = 5 * MiB
LAST = SIZE - 8


def exportable(handle_type, **options):
    """Returns a buffer of two chunks on GPU 0, which ends in 41."""
    buffer = GrowableBuffer(MiB, reserve=SIZE, handle_type=handle_type, **options)
    buffer.grow(SIZE)
    assert write(buffer.address + LAST, 41)
    return buffer


def increment(chunks, gpu, access=Access.READ_WRITE):
    """Returns the last value, and whether it could be raised by one."""
    with Buffer.from_chunks(chunks, SIZE, device=gpu, access=access) as buffer:
        value = read(buffer.address + LAST, gpu)
        return value, write(buffer.address + LAST, value + 1, gpu)


def increment_by_fds(parts, *arguments):
    return increment([Chunk(size, fd.detach()) for size, fd in parts], *arguments)


def sendable(buffer):
    chunks = buffer.export()
    parts = [(chunk.size, DupFd(chunk.handle)) for chunk in chunks]
    for chunk in chunks:
        os.close(chunk.handle)
    return parts


def process_with_channel(directory, channel):
    """Returns a process that, like a container, sees every GPU and at most one IMEX channel."""
    channels = directory / "dev/nvidia-caps-imex-channels"
    channels.mkdir(parents=True)
    if channel is not None:
        (channels / f"channel{channel}").touch()
    for gpu in range(8):
        (directory / f"dev/nvidia{gpu}").touch()
    for name in ("libcuda.so.1", "machine"):
        (directory / name).symlink_to(sim_dir() / name)
    return Process(LD_LIBRARY_PATH=f"{directory}:{BUILD / 'lib'}")


@pytest.mark.machine("8x2Gi")
@pytest.mark.parametrize("location", [Location.DEVICE, Location.HOST_NUMA], ids=["device", "host"])
def test_fds_share_memory(location):
    buffer = exportable(HandleType.POSIX_FD, location=location)
    with Process() as other:
        assert other(increment_by_fds, sendable(buffer), 6) == (41, True)
        assert other(increment_by_fds, sendable(buffer), 0, Access.READ) == (42, False)
    assert read(buffer.address + LAST) == 42


@pytest.mark.parametrize(
    "topology",
    [
        pytest.param(name, marks=pytest.mark.machine(f"8x2Gi,imex=2,topology={name}"))
        for name in ("nvswitch", "pairs", "pcie", "none")
    ],
)
def test_fabric_handles_work_within_a_channel(topology, scratch):
    buffer = exportable(HandleType.AUTO)
    assert (buffer.info().handle_type, buffer.info().fallback_reason) == (HandleType.FABRIC, "")
    chunks = buffer.export()
    with process_with_channel(scratch / "same", 0) as same:
        assert same(increment, chunks, 0) == (41, True)
        if topology == "none":
            with refused(Status.UNREACHABLE_PEER, "GPU 6 has no peer access to GPU 0"):
                same(increment, chunks, 6)
        else:
            assert same(increment, chunks, 6, Access.READ) == (42, False)
    for channel in (1, None):
        with process_with_channel(scratch / str(channel), channel) as other:
            with refused(Status.NOT_PERMITTED, "IMEX channel"):
                other(increment, chunks, 0)
    assert read(buffer.address + LAST) == 42


@pytest.mark.machine("1x2Gi")
def test_without_a_channel_auto_falls_back_and_fabric_fails(capfd):
    with refused(Status.NOT_PERMITTED, "need an IMEX channel"):
        exportable(HandleType.FABRIC)
    for _ in range(2):
        buffer = exportable(HandleType.AUTO)
        assert buffer.info().handle_type == HandleType.POSIX_FD
        assert "IMEX channel" in buffer.info().fallback_reason
    assert capfd.readouterr().err.count("using POSIX fds: fabric handles need an IMEX") == 1
    assert increment(buffer.export(), 0) == (41, True)
