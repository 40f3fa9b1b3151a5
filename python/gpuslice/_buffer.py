"""Buffers of every kind."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from . import _native
from ._enums import Access, HandleType, Location, Status
from ._errors import Error
from ._memory import DeviceView, Memory
from ._native import integer, unsigned
from ._resource import WithPeers


@dataclass(frozen=True)
class Info:
    address: int
    size: int
    mapped_size: int
    reserved_size: int
    chunk_count: int
    device: int
    location: Location
    handle_type: HandleType
    access: Access
    fallback_reason: str  # Why AUTO didn't choose fabric, or "".


@dataclass(frozen=True)
class Chunk:
    """One exported allocation. `handle` is an fd, which the caller closes, or a fabric handle."""

    size: int
    handle: int | bytes


class _Lease:
    """Held by each view, so that its buffer neither ends nor moves."""

    def __init__(self, handle: _native.Handle) -> None:
        self.handle = handle


def _open(function: str, *arguments: object) -> _native.Handle:
    pointer = _native.make(function, *arguments)
    return _native.Handle(pointer, _native.library().gpuslice_buffer_close)


def _to_native(chunk: Chunk) -> _native.Chunk:
    native = _native.Chunk(size=unsigned(chunk.size, "a chunk's size"))
    if isinstance(chunk.handle, int):
        native.handle_type = HandleType.POSIX_FD
        native.fd = integer(chunk.handle, "a chunk's fd")
    elif len(chunk.handle) == len(native.fabric):
        native.handle_type = HandleType.FABRIC
        native.fabric[:] = chunk.handle
    else:
        raise Error(Status.INVALID_ARGUMENT, f"a fabric handle has {len(native.fabric)} bytes")
    return native


class Buffer(WithPeers, Memory):
    """Made by its static methods, or as a GrowableBuffer or a NamedBuffer."""

    _KIND = "buffer"

    def __init__(self, handle: _native.Handle, managed: bool = False) -> None:
        super().__init__(handle)
        self._managed = managed
        self._leases: weakref.WeakSet[_Lease] = weakref.WeakSet()
        self._lease_lock = threading.Lock()  # Keeps a view from being made during a move.

    @staticmethod
    def on_device(size: int, *, device: int = 0) -> Buffer:
        """Plain device memory."""
        return Buffer(_open("alloc_device", integer(device, "device"), unsigned(size, "size")))

    @staticmethod
    def pinned(size: int, *, device: int = 0) -> Buffer:
        """Page-locked host memory."""
        return Buffer(_open("alloc_pinned", integer(device, "device"), unsigned(size, "size")))

    @staticmethod
    def managed(
        size: int, *, device: int = 0, preferred: Location = Location.NONE, numa_node: int = 0
    ) -> Buffer:
        """Memory that migrates between the host and the GPUs."""
        handle = _open(
            "alloc_managed",
            integer(device, "device"),
            unsigned(size, "size"),
            preferred,
            integer(numa_node, "numa_node"),
        )
        return Buffer(handle, managed=True)

    @staticmethod
    def from_chunks(
        chunks: Sequence[Chunk], size: int, *, device: int = 0, access: Access = Access.READ_WRITE
    ) -> Buffer:
        """Imports what GrowableBuffer.export returned. The fds stay the caller's."""
        array = (_native.Chunk * len(chunks))(*map(_to_native, chunks))
        device, size = integer(device, "device"), unsigned(size, "size")
        return Buffer(_open("buffer_import", device, size, array, len(array), access))

    def info(self) -> Info:
        handle = self._handle  # The reason's text lives as long as this.
        info = _native.Info(struct_size=ctypes.sizeof(_native.Info))
        _native.call("buffer_get_info", handle, info)
        return Info(
            address=info.data,
            size=info.size,
            mapped_size=info.mapped_size,
            reserved_size=info.reserved_size,
            chunk_count=info.chunk_count,
            device=info.device,
            location=Location(info.location),
            handle_type=HandleType(info.handle_type),
            access=Access(info.access),
            fallback_reason=info.fallback_reason.decode(),
        )

    @property
    def address(self) -> int:
        return self.info().address

    @property
    def size(self) -> int:
        return self.info().size

    @property
    def device(self) -> int:
        return self.info().device

    def view(self) -> DeviceView:
        lease, info = self._lease()
        return DeviceView(lease, info.address, info.size, info.access == Access.READ)

    def host_view(self) -> memoryview:
        """Returns host, pinned or managed memory for the CPU. The view keeps the memory alive."""
        lease, info = self._lease()
        if info.location == Location.DEVICE and not self._managed:
            raise BufferError("the CPU can't reach device memory")
        array = (ctypes.c_uint8 * info.size).from_address(info.address)
        vars(array)["lease"] = lease
        view = memoryview(array).cast("B")
        return view.toreadonly() if info.access == Access.READ else view

    def _lease(self) -> tuple[_Lease, Info]:
        with self._lease_lock:
            info = self.info()
            if info.access == Access.NONE:
                raise BufferError("the buffer was created with no access for its owner")
            lease = _Lease(self._handle)
            self._leases.add(lease)
            return lease, info


class GrowableBuffer(Buffer):
    """Grows without a copy, and within `reserve` bytes without changing its address."""

    def __init__(
        self,
        size: int,
        *,
        device: int = 0,
        reserve: int = 0,
        location: Location = Location.DEVICE,
        numa_node: int = 0,
        handle_type: HandleType = HandleType.NONE,
        recommended_granularity: bool = False,
        rdma: bool = False,
        address_hint: int = 0,
        alignment: int = 0,
        access: Access = Access.READ_WRITE,
        peers: Iterable[int] = (),
        peer_access: Access = Access.READ_WRITE,
    ) -> None:
        peer_array = _native.device_array(peers)
        options = _native.BufferOptions(
            struct_size=ctypes.sizeof(_native.BufferOptions),
            reserve=unsigned(reserve, "reserve"),
            alignment=unsigned(alignment, "alignment"),
            address_hint=unsigned(address_hint, "address_hint"),
            peers=peer_array,
            peer_count=len(peer_array),
            location=location,
            numa_node=integer(numa_node, "numa_node"),
            handle_type=handle_type,
            access=access,
            peer_access=peer_access,
            flags=(_native.RECOMMENDED_GRANULARITY if recommended_granularity else 0)
            | (_native.RDMA if rdma else 0),
        )
        device, size = integer(device, "device"), unsigned(size, "size")
        super().__init__(_open("buffer_create", device, size, options))

    def grow(self, size: int, *, allow_move: bool = False) -> None:
        """Makes the buffer at least `size` bytes. A move is refused while any view of it lives."""
        size = unsigned(size, "size")
        with self._lease_lock:
            if allow_move and self._leases and size > self.info().reserved_size:
                raise BufferError("the buffer can't move while arrays or views point into it")
            _native.call("buffer_grow", self._handle, size, _native.ALLOW_MOVE if allow_move else 0)

    def export(self) -> list[Chunk]:
        """Returns handles to the buffer's memory as it is now, for Buffer.from_chunks."""
        chunks: list[Chunk] = []
        try:
            for index in range(self.info().chunk_count):
                native = _native.Chunk()
                _native.call("buffer_export", self._handle, index, native)
                fabric = native.handle_type == HandleType.FABRIC
                chunks.append(Chunk(native.size, bytes(native.fabric) if fabric else native.fd))
        except BaseException:
            for chunk in chunks:
                if isinstance(chunk.handle, int):
                    os.close(chunk.handle)
            raise
        return chunks


class NamedBuffer(Buffer):
    """Belongs to the pod: once committed, it outlives the processes that use it."""

    @staticmethod
    def create(name: str, size: int, *, device: int = 0) -> NamedBuffer:
        device, size = integer(device, "device"), unsigned(size, "size")
        return NamedBuffer(_open("named_create", _native.c_name(name), device, size))

    @staticmethod
    def open(name: str, *, access: Access = Access.READ) -> NamedBuffer:
        return NamedBuffer(_open("named_open", _native.c_name(name), access))

    @staticmethod
    def remove(name: str) -> None:
        """Frees the name at once, and the memory when the last process has closed it."""
        _native.call("named_remove", _native.c_name(name))

    def commit(self) -> None:
        """Waits for pending GPU work, then lets others open the buffer."""
        _native.call("named_commit", self._handle)
