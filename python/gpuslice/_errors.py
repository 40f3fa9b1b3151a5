"""What a failed call raises."""

from ._enums import Status


class Error(RuntimeError):
    """Any failure of the library. `status` tells its kind."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[1])


class OutOfMemoryError(Error):
    """The slice, the GPU or the pool is full."""


class NotFoundError(Error):
    """The pod has no named buffer of that name."""


def error_for(status: Status, message: str) -> Error:
    kinds = {Status.OUT_OF_MEMORY: OutOfMemoryError, Status.NOT_FOUND: NotFoundError}
    return kinds.get(status, Error)(status, message)
