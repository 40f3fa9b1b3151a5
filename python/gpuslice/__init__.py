"""Growable, shared and named GPU buffers, for PyTorch and CuPy without a copy.

A thin layer over libgpuslice, which is loaded on first use. gpuslice.h has the contracts.
"""

from ._buffer import Buffer, Chunk, GrowableBuffer, Info, NamedBuffer
from ._enums import Access, HandleType, Location, Status
from ._errors import Error, NotFoundError, OutOfMemoryError
from ._memory import DeviceView
from ._pool import Pool, PoolAllocation

__all__ = [
    "Access",
    "Buffer",
    "Chunk",
    "DeviceView",
    "Error",
    "GrowableBuffer",
    "HandleType",
    "Info",
    "Location",
    "NamedBuffer",
    "NotFoundError",
    "OutOfMemoryError",
    "Pool",
    "PoolAllocation",
    "Status",
]
