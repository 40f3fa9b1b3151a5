"""The structs and functions of gpuslice.h, in ctypes."""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import weakref
from collections.abc import Callable, Iterable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any

from ._enums import Status
from ._errors import error_for

LIBRARY = "libgpuslice.so.0"

RECOMMENDED_GRANULARITY, RDMA = 1, 2
ALLOW_MOVE = 1
ADD, REMOVE, REPLACE = range(3)


class Info(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("data", c_void_p),
        ("size", c_size_t),
        ("mapped_size", c_size_t),
        ("reserved_size", c_size_t),
        ("chunk_count", c_size_t),
        ("fallback_reason", c_char_p),
        ("device", c_int),
        ("location", c_int),
        ("handle_type", c_int),
        ("access", c_int),
    ]


class BufferOptions(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("reserve", c_size_t),
        ("alignment", c_size_t),
        ("address_hint", c_size_t),
        ("peers", POINTER(c_int)),
        ("peer_count", c_size_t),
        ("location", c_int),
        ("numa_node", c_int),
        ("handle_type", c_int),
        ("access", c_int),
        ("peer_access", c_int),
        ("flags", c_uint32),
    ]


class Chunk(ctypes.Structure):
    _fields_ = [
        ("size", c_uint64),
        ("handle_type", c_int),
        ("fd", c_int),
        ("fabric", c_uint8 * 64),
    ]


class PoolOptions(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("max_size", c_size_t),
        ("release_threshold", c_size_t),
    ]


_RESULT = POINTER(c_void_p)
_UPDATE_PEERS = [c_void_p, c_int, POINTER(c_int), c_size_t, c_int]
_GET_ACCESS = [c_void_p, c_int, POINTER(c_int)]
_ARGUMENTS: dict[str, list[Any]] = {
    "alloc_device": [c_int, c_size_t, _RESULT],
    "alloc_managed": [c_int, c_size_t, c_int, c_int, _RESULT],
    "alloc_pinned": [c_int, c_size_t, _RESULT],
    "buffer_close": [c_void_p],
    "buffer_create": [c_int, c_size_t, POINTER(BufferOptions), _RESULT],
    "buffer_export": [c_void_p, c_size_t, POINTER(Chunk)],
    "buffer_get_access": _GET_ACCESS,
    "buffer_get_info": [c_void_p, POINTER(Info)],
    "buffer_grow": [c_void_p, c_size_t, c_uint32],
    "buffer_import": [c_int, c_size_t, POINTER(Chunk), c_size_t, c_int, _RESULT],
    "buffer_update_peers": _UPDATE_PEERS,
    "named_commit": [c_void_p],
    "named_create": [c_char_p, c_int, c_size_t, _RESULT],
    "named_open": [c_char_p, c_int, _RESULT],
    "named_remove": [c_char_p],
    "pool_alloc": [c_void_p, c_size_t, c_void_p, _RESULT],
    "pool_close": [c_void_p],
    "pool_create": [c_int, POINTER(PoolOptions), _RESULT],
    "pool_free": [c_void_p, c_void_p, c_void_p],
    "pool_get_access": _GET_ACCESS,
    "pool_trim": [c_void_p, c_size_t],
    "pool_update_peers": _UPDATE_PEERS,
}


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(LIBRARY)
    except OSError as error:
        raise OSError(
            f"{error}. Every slice has this library; elsewhere, install gpuslice or add its lib "
            "directory to LD_LIBRARY_PATH."
        ) from None
    for name, arguments in _ARGUMENTS.items():
        getattr(loaded, "gpuslice_" + name).argtypes = arguments
    loaded.gpuslice_last_error.restype = c_char_p
    loaded.gpuslice_pool_close.restype = None
    return loaded


def call(name: str, *arguments: object) -> None:
    status = getattr(library(), "gpuslice_" + name)(*arguments)
    if status:
        raise error_for(Status(status), library().gpuslice_last_error().decode(errors="replace"))


def make(name: str, *arguments: object) -> int:
    """Calls a function whose last parameter receives a pointer, and returns that."""
    result = c_void_p()
    call(name, *arguments, result)
    return result.value or 0


def unsigned(value: int, what: str) -> int:
    """Checks a size_t, which ctypes would silently wrap."""
    if not 0 <= operator.index(value) < 2**64:
        raise error_for(Status.INVALID_ARGUMENT, f"{what} is out of range: {value}")
    return operator.index(value)


def integer(value: int, what: str) -> int:
    """Checks an int, which ctypes would silently wrap."""
    if not -(2**31) <= operator.index(value) < 2**31:
        raise error_for(Status.INVALID_ARGUMENT, f"{what} is out of range: {value}")
    return operator.index(value)


def device_array(devices: Iterable[int]) -> ctypes.Array[c_int]:
    ordinals = [integer(device, "a peer") for device in devices]
    return (c_int * len(ordinals))(*ordinals)


def c_name(name: str) -> bytes:
    if "\0" in name:
        raise error_for(Status.INVALID_ARGUMENT, "a buffer's name can't contain a null character")
    return name.encode()


class Handle:
    """Owns a pointer, and can be passed for it. `release` gets it when the last reference goes."""

    def __init__(self, pointer: int, release: Callable[[int], object]) -> None:
        self._as_parameter_ = c_void_p(pointer)
        owner = os.getpid()

        def finish() -> None:
            if os.getpid() == owner:  # CUDA doesn't work in a forked child.
                release(pointer)

        # At exit, other threads and exit handlers may still be using the memory.
        weakref.finalize(self, finish).atexit = False  # type: ignore[misc]  # It's a property.
