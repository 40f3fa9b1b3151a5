"""The GPU benchmark's PyTorch program. It answers as worker.cu does, with milliseconds per step."""

from __future__ import annotations

import functools
import json
import math
import os
import sys
import time
from typing import Any, Callable

import torch
import torch.nn.functional as F

Step = Callable[[], Any]


def resnet(batch: int = 128) -> Step:
    """A training step, at a batch size that keeps the GPU busier than the CPU."""
    import torchvision

    model = torchvision.models.resnet50().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    images = torch.randn(batch, 3, 224, 224, device="cuda")
    labels = torch.randint(1000, (batch,), device="cuda")

    def step() -> Any:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


@functools.cache
def decode(layers: int = 16, width: int = 2048, batch: int = 8, context: int = 1024) -> Step:
    """One token from a Llama-shaped model of 1.1 billion random weights, with a full KV cache."""
    head = 128

    def random(*shape: int) -> Any:
        return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)

    def weight(rows: int, columns: int) -> Any:
        return random(rows, columns).div_(math.sqrt(columns))

    blocks = [
        (
            *(weight(3 * width, width), weight(width, width)),
            *(weight(8 * width, width), weight(width, 4 * width)),
            *(random(batch, width // head, context, head) for _ in range(2)),
        )
        for _ in range(layers)
    ]
    vocabulary = weight(32000, width)
    tokens = torch.randint(32000, (batch,), device="cuda")

    def step() -> Any:
        x = F.embedding(tokens, vocabulary)
        for qkv, out, up, down, keys, values in blocks:
            q, k, v = F.linear(F.rms_norm(x, (width,)), qkv).view(batch, 3, -1, 1, head).unbind(1)
            keys[:, :, -1:] = k
            values[:, :, -1:] = v
            attended = F.scaled_dot_product_attention(q, keys, values)
            x = x + F.linear(attended.reshape(batch, width), out)
            gate, value = F.linear(F.rms_norm(x, (width,)), up).chunk(2, dim=-1)
            x = x + F.linear(F.silu(gate) * value, down)
        logits = F.linear(F.rms_norm(x, (width,)), vocabulary)
        tokens.copy_(logits.argmax(dim=-1))
        return logits

    return step


def small_decoder() -> Step:
    """One step of a 12-layer model, whose kernels each use a small part of the GPU."""
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 12, enable_nested_tensor=False).cuda().half().eval()
    tokens = torch.randn(4, 1, 768, device="cuda", dtype=torch.half)
    step: Step = torch.no_grad()(lambda: model(tokens))
    return step


def as_graph(step: Step) -> Step:
    step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()

    def replay() -> Any:
        graph.replay()
        return logits

    return replay


def varying_lengths(layers: int = 8, width: int = 1024, batch: int = 16) -> Step:
    """Training on sequences of several lengths, with `empty_cache()` after each batch."""
    layer = torch.nn.TransformerEncoderLayer(width, 16, 4 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, layers, enable_nested_tensor=False).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> Any:
        # One length from each third of the range, so that steps take about as long as each other.
        for third in torch.randperm(3).tolist():
            length = 256 * (third + 1) + int(torch.randint(64, ()))
            optimizer.zero_grad()
            loss = model(torch.randn(batch, length, width, device="cuda")).square().mean()
            loss.backward()
            optimizer.step()
            torch.cuda.empty_cache()
        return loss.detach()

    return step


MODELS: dict[str, Callable[[], Step]] = {
    "resnet": resnet,
    "decode": decode,
    "varying-lengths": varying_lengths,
    "decode-graph": lambda: as_graph(decode()),
    "small-decoder": lambda: as_graph(small_decoder()),
}


@functools.lru_cache(maxsize=1)
def load(name: str) -> Step:
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    step = MODELS[name]()
    for _ in range(3):
        step()
    return step


def measure(name: str, seconds: float, period: float = 0) -> list[float]:
    """Begins a step every `period`, or as soon as the last has ended."""
    step = load(name)
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while not samples or time.perf_counter() < end:
        start = time.perf_counter()
        result = step()
        torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) * 1e3)
        if period:
            time.sleep(max(start + period - time.perf_counter(), 0))
    if not torch.isfinite(result).all():
        raise ArithmeticError("the result isn't finite")
    return samples


def main() -> None:
    print(json.dumps({"pid": os.getpid()}), flush=True)
    for line in sys.stdin:
        name, *times = line.split()
        try:
            print(json.dumps({"samples": measure(name, *map(float, times))}), flush=True)
        except Exception as error:  # One row's failure must not end the others.
            print(json.dumps({"error": repr(error)}), flush=True)
    os._exit(0)  # Unloading PyTorch takes seconds.


if __name__ == "__main__":
    main()
