"""Does what its argument says over and over, and for each line reports the rounds so far."""

import functools
import json
import math
import os
import sys
import threading
import time

import cupy

MODULE = cupy.RawModule(
    code=r"""
#include <cooperative_groups.h>
extern "C" {
__global__ void spin(int steps, float* never) {
  float x = threadIdx.x;
  for (int i = 0; i < steps; ++i) x = fmaf(x, 0.999f, 1.f);
  if (x < 0) *never = x;
}
__global__ void await_word(volatile int* word, int value) { while (*word != value) {} }
__global__ void set_word(volatile int* word, int value) { *word = value; }
__global__ void count_together(int* word) {
  atomicAdd(word, 1);
  cooperative_groups::this_grid().sync();
}
}""",
    enable_cooperative_groups=True,
)
spin, await_word, set_word, count_together = map(
    MODULE.get_function, ("spin", "await_word", "set_word", "count_together")
)
word = cupy.zeros(1, dtype=cupy.int32)
streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
many_streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(32)]
blocking_stream = cupy.cuda.Stream()
ONE = ((1,), (1,))


def kernels(_):
    for _ in range(8):
        spin((132,), (128,), (cupy.int32(500_000), word))


def spin_for(milliseconds, blocks=132):
    spin((blocks,), (128,), (cupy.int32(430_000 * milliseconds), word))


def long(_):
    spin_for(30)
    streams[0].synchronize()
    time.sleep(0.03)


def unwatched(_):
    spin_for(30)
    time.sleep(0.06)


def after_legacy(_):
    """The legacy stream's only kernel is followed by work that the driver orders with it."""
    with cupy.cuda.Stream.null:
        spin_for(0)
    with blocking_stream:
        for _ in range(30):
            spin_for(1)
    blocking_stream.synchronize()


def uploading(_):
    spin_for(30)
    target, source = upload_buffers()
    for _ in range(8):
        target.copy_from_host_async(source.ptr, 1 << 28, streams[0])


@functools.cache
def upload_buffers():
    return cupy.cuda.alloc(1 << 28), cupy.cuda.alloc_pinned_memory(1 << 28)


def filling(_, count=1):
    """Does the same work in any number of streams, since each kernel fills the GPU."""
    for index in range(128):
        with many_streams[index % count]:
            spin_for(0.075, blocks=132 * 16)
    cupy.cuda.runtime.deviceSynchronize()


def streaming(number):
    filling(number, len(many_streams))


def restless(number):
    """Captures and destroys streams while the shim is being asked about their last kernels."""
    for stream in (cupy.cuda.Stream.ptds, cupy.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)):
        with stream:
            spin_for(3)
            time.sleep(0.0002 * (number % 10))
            stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
            spin_for(1)
            time.sleep(0.001)
            stream.end_capture().launch(stream)
            time.sleep(0.0002 * (number % 7))
    cupy.cuda.runtime.deviceSynchronize()


def waiting(number):
    await_word(*ONE, (word, cupy.int32(number)))
    time.sleep(0.001)
    with streams[1]:
        set_word(*ONE, (word, cupy.int32(number)))


def cooperative(number):
    count_together((4,), (32,), (word,))
    assert int(word[0]) == 128 * number


def graphs(number):
    streams[0].begin_capture()
    kernels(number)
    streams[0].end_capture().launch(streams[0])


def copies(_):
    source, target = cupy.empty((2, 1 << 29), dtype=cupy.uint8)
    for _ in range(8):
        source.data.memset_async(7, source.nbytes)
        target.data.copy_from_device_async(source.data, source.nbytes)


@functools.cache
def trainer():
    from train import Trainer

    return Trainer(batch=8)


def training(_):
    assert math.isfinite(trainer().step())


def repeat(work):
    global rounds
    with streams[0]:
        while running:
            work(rounds + 1)
            streams[0].synchronize()
            rounds += 1


# Loading a kernel waits for those that run.
set_word(*ONE, (word, cupy.int32(0)))
await_word(*ONE, (word, cupy.int32(0)))
cupy.cuda.runtime.deviceSynchronize()
rounds, running = 0, True
thread = threading.Thread(target=repeat, args=[globals()[sys.argv[1]]])
thread.start()
for line in sys.stdin:
    wanted = rounds + int(line)
    while rounds < wanted and thread.is_alive():
        time.sleep(0.005)
    print(json.dumps({"rounds": rounds, "alive": thread.is_alive()}))
running = False
thread.join()
os._exit(0)
