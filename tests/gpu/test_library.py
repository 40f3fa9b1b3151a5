"""libgpuslice with PyTorch and CuPy, on a real GPU with 40 GiB free.

One test starts a slice and runs the rest of this file in it, in one process. Use -s to see times.
"""

import importlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import BUILD, GIB, MIB, ROOT

pytestmark = pytest.mark.real_gpu

INSIDE_VARIABLE = "GPUSLICE_TEST_INSIDE"
INSIDE = INSIDE_VARIABLE in os.environ
WEIGHTS_GIB = 32

if INSIDE:
    import gpuslice
    import torch


class TestFromOutside:
    __test__ = not INSIDE

    def test_library_in_a_slice(self, start_agent):
        path = os.pathsep.join(filter(None, [str(ROOT / "python"), os.environ.get("PYTHONPATH")]))
        # Managed memory is only tried while most of the card is free.
        state = start_agent("--only-gpus", "0", "--on-demand", keeper=True).state
        command = [BUILD / "bin/gpuslice", "run", "--state-dir", state, "--memory", "40Gi", "--"]
        command += [sys.executable, "-m", "pytest", "-sv", "--tb=short", "-m", "real_gpu", __file__]
        command.append(f"--junitxml={state / 'results.xml'}")
        env = {**os.environ, INSIDE_VARIABLE: "1", "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(command, env=env) as process:
            try:
                assert process.wait(timeout=120) == 0
            finally:
                process.terminate()  # Passed on to the command, which SIGKILL wouldn't be.
        suite = ElementTree.parse(state / "results.xml").find("testsuite")
        assert int(suite.get("tests")) > int(suite.get("skipped"))


def run_example(*flags):
    """Returns the exit status, how the weights came, the milliseconds, and their checksum."""
    command = [sys.executable, ROOT / "examples/warm_restart.py", f"--gib={WEIGHTS_GIB}", *flags]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=45)
    line = re.fullmatch(rf"(\w+) {WEIGHTS_GIB} GiB in (\S+) ms, checksum (\w+)\n", result.stdout)
    assert line, f"status {result.returncode}, output {result.stdout!r}"
    return result.returncode, *line.groups()


def milliseconds_to_fill(target, source):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for part in target.split(len(source)):
        part.copy_(source, non_blocking=True)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000


def free_memory():
    return torch.cuda.mem_get_info()[0]


def all_equal(tensor, value):
    return bool((tensor == value).all())


class TestInSlice:
    __test__ = INSIDE

    @pytest.fixture
    def cupy(self):
        return importlib.import_module("cupy")

    def test_growth_keeps_pointer_and_data(self):
        with gpuslice.GrowableBuffer(MIB, reserve=GIB, recommended_granularity=True) as buffer:
            first = buffer.tensor().fill_(1)
            for step in range(2, 65):
                buffer.grow(step * MIB)
                buffer.tensor()[-MIB:].fill_(step)
            whole = buffer.tensor()
            assert whole.data_ptr() == first.data_ptr() == buffer.address
            assert all_equal(whole.view(64, MIB), torch.arange(1, 65, device="cuda")[:, None])

    def test_a_move_needs_no_room_for_a_copy(self):
        size = 24 * GIB
        with gpuslice.GrowableBuffer(GIB, reserve=size) as buffer:
            buffer.grow(size)
            buffer.tensor().fill_(5)  # Still running when the move begins.
            before = buffer.address
            buffer.grow(size + MIB, allow_move=True)
            assert buffer.address != before
            assert all(all_equal(part, 5) for part in buffer.tensor()[:size].split(256 * MIB))
            with pytest.raises(gpuslice.OutOfMemoryError):
                buffer.grow(2 * size)

    @pytest.mark.parametrize("kind", ["growable", "rdma", "plain", "pinned", "managed"])
    def test_pytorch_and_cupy_share_the_memory(self, kind, cupy):
        make = {
            "growable": gpuslice.GrowableBuffer,
            "rdma": lambda size: gpuslice.GrowableBuffer(size, rdma=True, alignment=GIB),
            "plain": gpuslice.Buffer.on_device,
            "pinned": gpuslice.Buffer.pinned,
            "managed": gpuslice.Buffer.managed,
        }[kind]
        with make(4 * MIB) as buffer:
            tensor, array = buffer.tensor(), cupy.asarray(buffer.view())
            assert tensor.data_ptr() == array.data.ptr == buffer.address
        tensor.fill_(2)  # The arrays keep the closed buffer alive.
        array += 1
        assert all_equal(tensor, 3)

    def test_a_read_only_named_buffer(self, cupy):
        with gpuslice.NamedBuffer.create("small", 3 * MIB) as writer:
            writer.tensor().fill_(7)
            writer.commit()
        with gpuslice.NamedBuffer.open("small") as reader:
            gpuslice.NamedBuffer.remove("small")
            assert reader.access_from(0) == gpuslice.Access.READ
            assert all_equal(reader.tensor(), 7)
            assert cupy.asarray(reader.view()).get()[-1] == 7

    @pytest.mark.parametrize("location", ["HOST", "HOST_NUMA"])
    def test_host_memory_serves_cpu_and_gpu(self, location, cupy):
        with gpuslice.GrowableBuffer(2 * MIB, location=gpuslice.Location[location]) as buffer:
            buffer.host_view()[0] = 8
            buffer.grow(4 * MIB, allow_move=True)
            buffer.host_view()[-1] = 18
            memory = cupy.cuda.UnownedMemory(buffer.address, buffer.size, buffer, device_id=0)
            array = cupy.ndarray(buffer.size, "uint8", cupy.cuda.MemoryPointer(memory, 0))
            array += 1
            torch.cuda.synchronize()
            assert (buffer.host_view()[0], buffer.host_view()[-1]) == (9, 19)

    @pytest.mark.parametrize("preferred", ["NONE", "DEVICE", "HOST", "HOST_NUMA"])
    def test_managed_memory(self, preferred):
        with gpuslice.Buffer.managed(2 * MIB, preferred=gpuslice.Location[preferred]) as buffer:
            buffer.host_view()[0] = 8
            buffer.tensor().add_(1)
            torch.cuda.synchronize()
            assert buffer.host_view()[0] == 9

    def test_a_pool_is_charged_and_limited(self):
        stream = torch.cuda.Stream()
        with gpuslice.Pool(max_size=2 * GIB) as pool, torch.cuda.stream(stream):
            assert pool.access_from(0) == gpuslice.Access.READ_WRITE
            before = free_memory()
            with pool.alloc(GIB, stream=stream.cuda_stream) as block:
                during = free_memory()
                assert all_equal(block.tensor().fill_(4)[-MIB:], 4)
                with pytest.raises(gpuslice.OutOfMemoryError):
                    pool.alloc(2 * GIB, stream=stream.cuda_stream)
            pool.trim()
            # PyTorch's own allocations and kernels move these figures a little.
            assert before - during > 0.75 * GIB
            assert free_memory() - during > 0.75 * GIB

    def test_without_a_channel_auto_falls_back_and_fabric_fails(self):
        if list(Path("/dev/nvidia-caps-imex-channels").glob("channel*")):
            pytest.skip("this machine has an IMEX channel")
        with pytest.raises(gpuslice.Error, match="IMEX channel|support fabric"):
            gpuslice.GrowableBuffer(MIB, handle_type=gpuslice.HandleType.FABRIC)
        with gpuslice.GrowableBuffer(MIB, handle_type=gpuslice.HandleType.AUTO) as buffer:
            assert buffer.info().handle_type == gpuslice.HandleType.POSIX_FD
            assert re.search("IMEX channel|support fabric", buffer.info().fallback_reason)
            (chunk,) = buffer.export()
            with gpuslice.Buffer.from_chunks([chunk], MIB) as imported:
                os.close(chunk.handle)
                buffer.tensor().fill_(6)
                assert imported.address != buffer.address
                assert all_equal(imported.tensor(), 6)

    def test_warm_restart(self):
        torch.cuda.empty_cache()
        status, how, _, written = run_example("--crash")
        assert (status, how) == (-signal.SIGKILL, "loaded")
        status, how, milliseconds, found = run_example()
        assert (status, how, found) == (0, "opened", written)
        assert int(written, 16) != 0
        print(f"\n{torch.cuda.get_device_name()}, {WEIGHTS_GIB} GiB of weights:")
        print(f"  from a context to tensors on a named buffer: {milliseconds} ms")

        gpuslice.NamedBuffer.remove("weights")  # What follows needs its memory.
        target = torch.empty(WEIGHTS_GIB * GIB, dtype=torch.uint8, device="cuda")
        pageable = torch.ones(GIB, dtype=torch.uint8)
        for kind, source in (("pinned", pageable.pin_memory()), ("pageable", pageable)):
            milliseconds = milliseconds_to_fill(target, source)
            print(f"  copied from 1 GiB of {kind} host memory, reused: {milliseconds:.0f} ms")
