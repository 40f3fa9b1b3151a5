"""Small jobs in each framework. Each has run(), which returns a checksum, and allocate(size)."""

import gc
import importlib.metadata
import os
import sys
import tempfile


def digest(tensor):
    return float(tensor.double().sum())


class Torch:
    """The default allocator."""

    package = "torch"
    settings = {}

    def __init__(self):
        os.environ.update(self.settings)
        global torch
        import torch

        torch.backends.cudnn.deterministic = True
        self.error = torch.OutOfMemoryError

    def version(self):
        return importlib.metadata.version(self.package)

    def network(self):
        torch.manual_seed(0)
        nn = torch.nn
        layers = nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.GELU(), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(64 * 30 * 30, 512)).cuda()

    def images(self):
        return torch.randn(64, 3, 32, 32, generator=torch.Generator().manual_seed(1))

    def train(self, batches):
        network = self.network()
        optimizer = torch.optim.Adam(network.parameters(), lr=1e-5)
        for batch in batches:
            optimizer.zero_grad()
            loss = network(batch.cuda()).square().mean()
            loss.backward()
            optimizer.step()
        return loss.item()

    def run(self):
        return self.train([self.images()] * 5)

    def allocate(self, size):
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    def release(self):
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


class ExpandableSegments(Torch):
    settings = {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}


class MallocAsync(Torch):
    settings = {"PYTORCH_ALLOC_CONF": "backend:cudaMallocAsync"}


class Graphs(Torch):
    def run(self):
        network, images = self.network().eval(), self.images().cuda()
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad():
            network(images)
            with torch.cuda.graph(graph):
                # The large temporary makes the allocator go to the driver inside the capture.
                output = network(images) + torch.ones(1 << 26, device="cuda").mean()
        for _ in range(3):
            images.mul_(0.5)
            graph.replay()
        return digest(output)


class GraphMemory(Graphs):
    """Here the captured allocations are nodes of the graph."""

    settings = MallocAsync.settings


class Compile(Torch):
    package = "triton"
    settings = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}

    def run(self):
        function = torch.compile(lambda x: torch.nn.functional.gelu(x * 2).sin() + x)
        return digest(function(self.images().cuda()))


def double_in_place(inbox, outbox):
    import torch

    while (tensor := inbox.get()) is not None:
        tensor.mul_(2)
        torch.cuda.synchronize()
        del tensor
        outbox.put(True)


class SharedTensors(Torch):
    def run(self):
        processes = torch.multiprocessing.get_context("spawn")
        inbox, outbox = processes.Queue(), processes.Queue()
        child = processes.Process(target=double_in_place, args=(inbox, outbox))
        child.start()
        large = torch.arange(1 << 26, device="cuda", dtype=torch.int32)
        small = [torch.full((100,), 3.0, device="cuda") for _ in range(2)]
        for tensor in (large[12345:], small[1]):
            inbox.put(tensor)
            outbox.get(timeout=120)
        inbox.put(None)
        child.join()
        assert child.exitcode == 0 and digest(small[1]) == 2 * digest(small[0])
        result = digest(large)
        del large, small, tensor
        torch.cuda.ipc_collect()
        return result


class DataLoader(Torch):
    def run(self):
        torch.ones(1, device="cuda")  # The workers are forked from a process with a context.
        loader = torch.utils.data.DataLoader(
            self.images(), batch_size=8, num_workers=3, pin_memory=True
        )
        return self.train(loader)


class Nccl(Torch):
    package = "nvidia-nccl-cu13"
    settings = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}

    def run(self):
        with tempfile.TemporaryDirectory() as directory:
            torch.distributed.init_process_group(
                "nccl", init_method=f"file://{directory}/store", rank=0, world_size=1
            )
            values = self.images().cuda()
            torch.distributed.all_reduce(values)
            result = digest(values)
            torch.distributed.destroy_process_group()
        return result


class Transformers(Torch):
    package = "transformers"
    settings = {"HF_HUB_OFFLINE": "1"}

    def run(self):
        import transformers

        torch.manual_seed(0)
        shape = transformers.LlamaConfig(
            hidden_size=512, intermediate_size=1024, num_hidden_layers=4, num_attention_heads=8
        )
        model = transformers.LlamaForCausalLM(shape).cuda().bfloat16()
        prompt = torch.arange(3, 35, device="cuda").unsqueeze(0)
        return model.generate(prompt, max_new_tokens=32, do_sample=False)[0, 32:].tolist()


class Jax:
    """With its default preallocation, which is also all that it will use."""

    package = "jax"
    version = Torch.version

    def __init__(self):
        global jax
        import jax

        self.error = jax.errors.JaxRuntimeError

    def run(self):
        weights = jax.random.normal(jax.random.key(0), (1024, 1024))
        gradient = jax.jit(jax.grad(lambda w: jax.numpy.tanh(w @ w.T / 1024).sum()))(weights)
        return round(float(jax.numpy.abs(gradient).mean()), 4)

    def pool_bytes(self):
        return jax.devices()[0].memory_stats()["bytes_limit"]

    def room(self):
        """It waits 10 s before each refusal, so only the last size is tried in vain."""
        return self.pool_bytes() - jax.devices()[0].memory_stats()["bytes_in_use"] - (32 << 20)

    def allocate(self, size):
        try:
            return jax.numpy.zeros(size, "uint8").block_until_ready()
        except ValueError as error:  # Its name for the same error, outside compiled functions.
            assert "RESOURCE_EXHAUSTED" in str(error)
            raise self.error(str(error)) from error

    def release(self):
        gc.collect()


class CuPy:
    package = "cupy-cuda13x"
    version = Torch.version

    def __init__(self):
        global cupy
        import cupy

        self.error = cupy.cuda.memory.OutOfMemoryError

    def run(self):
        values = cupy.arange(1 << 20, dtype="float64").reshape(1024, 1024) / 1e6
        return float(cupy.abs(cupy.fft.fft2(values @ values)).sum())

    def allocate(self, size):
        return cupy.empty(size, "uint8")

    def release(self):
        cupy.fft.config.get_plan_cache().clear()
        gc.collect()
        cupy.get_default_memory_pool().free_all_blocks()


class CudaCore:
    package = "cuda-core"
    version = Torch.version
    source = (
        'extern "C" __global__ void square(int* p) { p[threadIdx.x] = threadIdx.x * threadIdx.x; }'
    )

    def __init__(self):
        global core
        import cuda.core as core
        from cuda.core._utils.cuda_utils import CUDAError

        self.error = CUDAError
        self.device = core.Device()
        self.device.set_current()
        self.stream = self.device.create_stream()

    def run(self):
        import ctypes

        options = core.ProgramOptions(arch=f"sm_{self.device.arch}")
        kernel = core.Program(self.source, "c++", options).compile("cubin").get_kernel("square")
        buffer = self.allocate(1024)
        core.launch(self.stream, core.LaunchConfig(grid=1, block=256), kernel, buffer)
        self.stream.sync()
        host = (ctypes.c_int * 256)()
        driver = ctypes.CDLL("libcuda.so.1")
        assert driver.cuMemcpyDtoH_v2(host, ctypes.c_uint64(int(buffer.handle)), 1024) == 0
        return sum(host)

    def allocate(self, size):
        return self.device.allocate(size, stream=self.stream)

    def release(self):
        gc.collect()
        self.device.sync()


def by_name(name):
    return getattr(sys.modules[__name__], name)()
