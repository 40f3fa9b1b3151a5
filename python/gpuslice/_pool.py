"""Stream-ordered pools."""

from __future__ import annotations

import ctypes

from . import _native
from ._memory import DeviceView, Memory
from ._native import integer, unsigned
from ._resource import Resource, WithPeers

_DEFAULT_STREAM = 1  # The array interface's name for stream 0.


class PoolAllocation(Resource, Memory):
    """Made by Pool.alloc. It is freed on its own stream, which must outlive it."""

    def __init__(self, pool: _native.Handle, device: int, size: int, stream: int) -> None:
        self.address = _native.make("pool_alloc", pool, size, stream)
        self.size = size
        self._device = device
        self._stream = stream
        free = _native.library().gpuslice_pool_free
        super().__init__(_native.Handle(self.address, lambda data: free(pool, data, stream)))

    @property
    def device(self) -> int:
        return self._device

    def view(self) -> DeviceView:
        stream = self._stream or _DEFAULT_STREAM
        return DeviceView(self._handle, self.address, self.size, False, stream)


class Pool(WithPeers):
    """Device memory that is allocated and freed in a stream's order."""

    _KIND = "pool"

    def __init__(self, *, device: int = 0, max_size: int = 0, release_threshold: int = 0) -> None:
        options = _native.PoolOptions(
            struct_size=ctypes.sizeof(_native.PoolOptions),
            max_size=unsigned(max_size, "max_size"),
            release_threshold=unsigned(release_threshold, "release_threshold"),
        )
        self.device = integer(device, "device")
        pointer = _native.make("pool_create", self.device, options)
        super().__init__(_native.Handle(pointer, _native.library().gpuslice_pool_close))

    def alloc(self, size: int, *, stream: int = 0) -> PoolAllocation:
        """`stream` is a raw one, such as PyTorch's `Stream.cuda_stream` or CuPy's `Stream.ptr`."""
        size, stream = unsigned(size, "size"), unsigned(stream, "stream")
        return PoolAllocation(self._handle, self.device, size, stream)

    def trim(self, keep: int = 0) -> None:
        """Waits for pending GPU work, then gives back unused memory down to `keep` bytes."""
        _native.call("pool_trim", self._handle, unsigned(keep, "keep"))
