"""Hands memory to array libraries without a copy."""

from __future__ import annotations

import abc
import importlib
from typing import Any


class DeviceView:
    """Bytes, for any library that reads `__cuda_array_interface__`. Keeps the memory alive."""

    def __init__(
        self, owner: object, address: int, size: int, read_only: bool, stream: int | None = None
    ) -> None:
        self._owner = owner
        self.__cuda_array_interface__: dict[str, Any] = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "strides": None,
            "data": (address, read_only),
            "stream": stream,
        }


class Memory(abc.ABC):
    """Memory that a GPU can use."""

    @property
    @abc.abstractmethod
    def device(self) -> int: ...

    @abc.abstractmethod
    def view(self) -> DeviceView:
        """Returns the bytes as they are now, for `cupy.asarray` and the like."""

    def tensor(self) -> Any:
        """Returns the bytes as a `torch.uint8` CUDA tensor, which keeps the memory alive.

        PyTorch has no read-only tensors: a write to read-only memory faults the GPU context.
        """
        view = self.view()
        interface = view.__cuda_array_interface__
        interface["data"] = (interface["data"][0], False)  # PyTorch refuses the read-only flag.
        # Recent releases take the device on trust. Older ones ask the driver, and copy memory that
        # it places on another GPU.
        tensor = importlib.import_module("torch").as_tensor(view, device=f"cuda:{self.device}")
        if tensor.data_ptr() != interface["data"][0]:
            raise BufferError(
                f"PyTorch can't use this memory in place on GPU {self.device}, "
                "since the driver places it elsewhere"
            )
        return tensor
