"""What buffers and pools have in common."""

from __future__ import annotations

from collections.abc import Iterable
from ctypes import c_int
from typing import ClassVar, TypeVar

from . import _native
from ._enums import Access

_Self = TypeVar("_Self", bound="Resource")


class Resource:
    """One reference to a native object. Views and calls under way hold others."""

    def __init__(self, handle: _native.Handle) -> None:
        self._reference: _native.Handle | None = handle

    @property
    def _handle(self) -> _native.Handle:
        handle = self._reference
        if handle is None:
            raise ValueError(f"the {type(self).__name__} is closed")
        return handle

    def close(self) -> None:
        """Releases the object, at once or when the last array or allocation made from it goes."""
        self._reference = None

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class WithPeers(Resource):
    """Each update is one batched driver call, or none if nothing changes."""

    _KIND: ClassVar[str]

    def add_peers(self, devices: Iterable[int], access: Access = Access.DEFAULT) -> None:
        self._update_peers(_native.ADD, devices, access)

    def remove_peers(self, devices: Iterable[int]) -> None:
        self._update_peers(_native.REMOVE, devices, Access.NONE)

    def replace_peers(self, devices: Iterable[int], access: Access = Access.DEFAULT) -> None:
        self._update_peers(_native.REPLACE, devices, access)

    def access_from(self, device: int) -> Access:
        """Asks the driver."""
        access = c_int()
        device = _native.integer(device, "device")
        _native.call(self._KIND + "_get_access", self._handle, device, access)
        return Access(access.value)

    def _update_peers(self, change: int, devices: Iterable[int], access: Access) -> None:
        array = _native.device_array(devices)
        _native.call(self._KIND + "_update_peers", self._handle, change, array, len(array), access)
