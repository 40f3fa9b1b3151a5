"""Cases in which the driver takes memory by itself. The argument names one, for a 6 GiB slice."""

import json
import sys
import time
from ctypes import byref, c_uint64, c_void_p, create_string_buffer

import kernels
from kernels import launch, load, load_lazily, new_counter, value_at
from raw_cuda import MIB, OUT_OF_MEMORY, attempt, call, check, fill, free_bytes, get, make_context

GIB = 1024 * MIB
HEAP_SIZE = 2
NO_RESOURCES = 701


def release(addresses):
    for address in addresses:
        call("cuMemFree_v2", address)


def taken_by(action):
    before = free_bytes()
    action()
    call("cuCtxSynchronize")
    return before - free_bytes()


def until_refused(make):
    """In a full slice `make` soon fails, and the program lives to make room and go on."""
    held, made = fill(), 0
    while (result := make()) == 0:
        made += 1
    assert result == OUT_OF_MEMORY, result
    time.sleep(1.5)  # The watchdog has had its say by then.
    release(held)
    check(make())
    return made


def heap():
    target = new_counter()
    call("cuCtxSetLimit", HEAP_SIZE, GIB)
    kernel = load(kernels.allocating(700 * MIB))
    held = fill()
    assert launch(kernel, target) in (NO_RESOURCES, OUT_OF_MEMORY)
    release(held)
    assert taken_by(lambda: check(launch(kernel, target))) > 900 * MIB
    assert value_at(target)


def heap_in_a_graph():
    target, stream = new_counter(), get("cuStreamCreate", 1)
    call("cuCtxSetLimit", HEAP_SIZE, GIB)
    call("cuStreamBeginCapture_v2", stream, 0)
    check(launch(load_lazily(kernels.allocating(700 * MIB)), target, stream))
    graph = c_uint64()
    call("cuStreamEndCapture", stream, byref(graph))
    call("cuGraphLaunch", get("cuGraphInstantiateWithFlags", graph, 0), stream)
    call("cuStreamSynchronize", stream)
    assert value_at(target)


def stack():
    target = new_counter()
    small, large, other = (load_lazily(kernels.with_stack(size)) for size in (2048, 8192, 8000))
    held = fill()
    assert launch(small, target) == OUT_OF_MEMORY  # Though the headroom has enough.
    release(held)
    assert taken_by(lambda: check(launch(large, target))) > GIB
    fill()
    check(launch(other, target))
    call("cuCtxSynchronize")


def large_module():
    kernel, target = load_lazily(kernels.with_table(GIB)), new_counter()
    assert taken_by(lambda: check(launch(kernel, target))) >= GIB - 8 * MIB


def modules():
    target = new_counter()
    waiting = [load_lazily(kernels.with_table(20 * MIB + i)) for i in range(30)]
    return until_refused(lambda: launch(waiting.pop(), target))


def streams():
    return until_refused(lambda: attempt("cuStreamCreate", byref(c_uint64()), 1))


def graphs():
    target, stream, kernel = new_counter(), get("cuStreamCreate", 1), load(kernels.counting())
    call("cuStreamBeginCapture_v2", stream, 0)
    for _ in range(3000):
        check(launch(kernel, target, stream))
    graph, executable = c_uint64(), c_uint64()
    call("cuStreamEndCapture", stream, byref(graph))
    return until_refused(
        lambda: (
            attempt("cuGraphInstantiateWithFlags", byref(executable), graph, 0)
            or attempt("cuGraphLaunch", executable, stream)
        )
    )


def child_graph():
    """An allocation node in a graph that was moved into another."""
    stream, child = get("cuStreamCreate", 1), c_uint64()
    call("cuStreamBeginCapture_v2", stream, 0)
    address = get("cuMemAllocAsync", 2 * GIB, stream)
    call("cuMemsetD8Async", address, 1, 2 * GIB, stream)
    call("cuMemFreeAsync", address, stream)
    call("cuStreamEndCapture", stream, byref(child))
    parent = get("cuGraphCreate", 0)
    child_node, moved = 4, 1
    parameters = (c_uint64 * 32)(child_node, 0, child.value, moved)
    get("cuGraphAddNode_v2", parent, 0, 0, 0, parameters)
    executable = get("cuGraphInstantiateWithFlags", parent, 0)
    held = fill()
    assert attempt("cuGraphLaunch", executable, stream) == OUT_OF_MEMORY
    release(held)
    assert taken_by(lambda: call("cuGraphLaunch", executable, stream)) >= 2 * GIB


def pinned():
    pointer = c_void_p()
    assert taken_by(lambda: call("cuMemHostAlloc", byref(pointer), 2 * GIB, 0)) >= 4 * MIB
    fill()
    call("cuMemHostAlloc", byref(c_void_p()), 256 * MIB, 0)
    call("cuMemFreeHost", pointer)


def green_context():
    """It needs the primary context, and this process has none."""
    call("cuDevicePrimaryCtxRelease_v2", 0)
    resource = create_string_buffer(1024)
    call("cuDeviceGetDevResource", 0, resource, 1)
    green = get("cuGreenCtxCreate", get("cuDevResourceGenerateDesc", resource, 1), 0, 1)
    call("cuCtxSetCurrent", get("cuCtxFromGreenCtx", green))
    target = new_counter()
    check(launch(load(kernels.counting()), target))
    assert value_at(target) == 1
    call("cuMemFree_v2", target)
    call("cuGreenCtxDestroy", green)


make_context()
print(json.dumps({"made": globals()[sys.argv[1]]()}))
