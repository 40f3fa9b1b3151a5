#!/usr/bin/env python3
"""Keeps a model's weights on the GPU across a crash.

The first start loads them into a named buffer. A later start in the same pod opens that buffer
and has the same tensors, with nothing to load. Without Kubernetes:

    gpuslice run --memory 6Gi -- sh -c \\
        'python3 warm_restart.py --gib 4 --crash; python3 warm_restart.py --gib 4'
"""

import argparse
import os
import signal
import time

import gpuslice
import torch

LAYER_BYTES = 256 << 20
LAYER_WIDTH = 8192


def as_layers(buffer: gpuslice.NamedBuffer) -> list[torch.Tensor]:
    """Cuts the buffer into bfloat16 matrices, without a copy."""
    parts = buffer.tensor().split(LAYER_BYTES)
    return [part.view(torch.bfloat16).view(-1, LAYER_WIDTH) for part in parts]


def load(name: str, size: int) -> list[torch.Tensor]:
    buffer = gpuslice.NamedBuffer.create(name, size)
    layers = as_layers(buffer)
    for layer in layers:
        layer.normal_()  # A real program copies from its checkpoint here.
    buffer.commit()  # After a crash before this line, the next start finds nothing.
    return layers


def checksum(layers: list[torch.Tensor]) -> int:
    total = 0
    for layer in layers:
        total = (total * 31 + layer.view(torch.int64).sum().item()) % 2**64
    return total


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--gib", type=int, default=1, help="size of the weights (default: 1)")
    parser.add_argument("--name", default="weights", help="of the buffer (default: weights)")
    ending = parser.add_mutually_exclusive_group()
    ending.add_argument("--crash", action="store_true", help="end by SIGKILL")
    ending.add_argument("--serve", action="store_true", help="run until a signal comes")
    arguments = parser.parse_args()
    if arguments.gib < 1:
        parser.error("--gib must be at least 1")

    torch.cuda.synchronize()  # Makes the context, which every start pays for.
    start = time.perf_counter()
    try:
        how, layers = "opened", as_layers(gpuslice.NamedBuffer.open(arguments.name))
    except gpuslice.NotFoundError:
        how, layers = "loaded", load(arguments.name, arguments.gib << 30)
    milliseconds = (time.perf_counter() - start) * 1000

    gib = sum(layer.nbytes for layer in layers) >> 30
    print(f"{how} {gib} GiB in {milliseconds:.1f} ms, checksum {checksum(layers):016x}", flush=True)
    if arguments.crash:
        os.kill(os.getpid(), signal.SIGKILL)
    if arguments.serve:
        signal.pause()


if __name__ == "__main__":
    main()
