"""A CUDA program in ctypes, for what the test tenant can't do. It is talked to in the same way."""

import ctypes as c
import os
import sys
import threading

MIB = 1 << 20
cuda = c.CDLL("libcuda.so.1")


class DriverError(Exception):
    pass


class IpcHandle(c.Structure):
    _fields_ = [("bytes", c.c_ubyte * 64)]


def call(function, *arguments):
    if result := getattr(cuda, function)(*arguments):
        name = c.c_char_p()
        cuda.cuGetErrorName(result, c.byref(name))
        raise DriverError(name.value.decode())


def allocate(size):
    address = c.c_uint64()
    call("cuMemAlloc_v2", c.byref(address), c.c_size_t(size))
    return address


def create(size):
    pinned_on_device_0 = (c.c_int * 8)(1, 0, 1, 0)
    handle = c.c_uint64()
    call("cuMemCreate", c.byref(handle), c.c_size_t(size), pinned_on_device_0, c.c_uint64(0))
    return handle


def read(address):
    word = c.c_uint32()
    call("cuMemcpyDtoH_v2", c.byref(word), address, c.c_size_t(4))
    return word.value


class Commands:
    def __init__(self):
        self.blocks = []
        self.handles = []

    def init(self):
        call("cuInit", 0)

    def context(self):
        self.init()
        context = c.c_void_p()
        call("cuDevicePrimaryCtxRetain", c.byref(context), 0)
        call("cuCtxSetCurrent", context)

    def free_mib(self):
        free = c.c_size_t()
        call("cuMemGetInfo_v2", c.byref(free), c.byref(c.c_size_t()))
        return free.value // MIB

    def alloc(self, mib):
        self.blocks.append(allocate(int(mib) * MIB))
        call("cuMemsetD32_v2", self.blocks[-1], len(self.blocks), c.c_size_t(1))

    def create(self, mib):
        self.handles.append(create(int(mib) * MIB))

    def destroy(self):
        call("cuMemRelease", self.handles.pop())

    def fill(self, *sizes):
        """Allocates the sizes in turn until each has been refused, and returns the MiB taken."""
        taken, sizes = 0, [int(size) for size in sizes]
        while sizes:
            size = sizes.pop(0)
            try:
                self.alloc(size)
            except DriverError as error:
                if str(error) != "CUDA_ERROR_OUT_OF_MEMORY":
                    raise
            else:
                taken += size
                sizes.append(size)
        return taken

    def release(self):
        """Frees all blocks, and says whether they kept their contents."""
        intact = all(read(block) == i + 1 for i, block in enumerate(self.blocks))
        while self.blocks:
            call("cuMemFree_v2", self.blocks.pop())
        return "ok" if intact else "differs"

    def churn(self, *sizes):
        """Allocates in both ways and frees, until the file named by $STOP exists."""
        print("churning", flush=True)
        while not os.path.exists(os.environ["STOP"]):
            for size in sizes:
                call("cuMemRelease", create(int(size) * MIB))
                call("cuMemFree_v2", allocate(int(size) * MIB))

    def grow(self, mib):
        call("gpusliceSimGrowContext", c.c_int64(int(mib) * MIB))

    def export(self):
        handle = IpcHandle()
        call("cuIpcGetMemHandle", c.byref(handle), self.blocks[-1])
        return bytes(handle).hex()

    def open(self, text):
        """Returns the first word of an export."""
        address = c.c_uint64()
        handle = IpcHandle.from_buffer_copy(bytes.fromhex(text))
        call("cuIpcOpenMemHandle_v2", c.byref(address), handle, 1)
        return read(address)

    def hog(self):
        """Takes all free memory, with no context."""
        for size in (1024 * MIB, 32 * MIB, 2 * MIB):
            try:
                while True:
                    create(size)
            except DriverError:
                pass

    def keep_hogging(self):
        def loop():
            while True:
                self.hog()
                os.sched_yield()

        threading.Thread(target=loop, daemon=True).start()


if __name__ == "__main__":
    commands = Commands()
    for line in sys.stdin:
        verb, *arguments = line.split()
        try:
            result = getattr(commands, verb)(*arguments)
        except DriverError as error:
            result = error
        print(f"{line.strip()}: {'ok' if result is None else result}", flush=True)
