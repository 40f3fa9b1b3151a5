"""The constants of gpuslice.h."""

from enum import IntEnum


class Status(IntEnum):
    INVALID_ARGUMENT = 1
    OUT_OF_MEMORY = 2
    NOT_SUPPORTED = 3
    NOT_PERMITTED = 4
    INVALID_DEVICE = 5
    UNREACHABLE_PEER = 6
    WOULD_MOVE = 7
    NO_SLICE = 8
    NOT_FOUND = 9
    ALREADY_EXISTS = 10
    NOT_COMMITTED = 11
    TOO_MANY = 12
    NO_DRIVER = 13
    FAILED = 14

    @classmethod
    def _missing_(cls, value: object) -> "Status":
        """A slice's library may be newer than this package."""
        return cls.FAILED


class Access(IntEnum):
    DEFAULT = 0
    NONE = 1
    READ = 2
    READ_WRITE = 3


class Location(IntEnum):
    NONE = 0
    DEVICE = 1
    HOST = 2
    HOST_NUMA = 3


class HandleType(IntEnum):
    NONE = 0
    POSIX_FD = 1
    FABRIC = 2
    AUTO = 3
