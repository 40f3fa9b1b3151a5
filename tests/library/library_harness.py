"""Processes, and a little of the driver API, for the library's tests."""

import contextlib
import ctypes
import functools
import multiprocessing
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
from harness import BUILD

SIM_DIR_VARIABLE = "GPUSLICE_TEST_SIM_DIR"
MiB, GiB = 1 << 20, 1 << 30
DEADLINE = 120


def run(*command, env=None):
    """Returns the output of a command, which must succeed."""
    result = subprocess.run(
        [str(part) for part in command],
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=DEADLINE,
    )
    if result.returncode != 0:
        pytest.fail(f"{command} ended with {result.returncode}:\n{result.stdout}", pytrace=False)
    return result.stdout


def sim_dir():
    return Path(os.environ[SIM_DIR_VARIABLE])


def sim_control(directory, *arguments):
    return run(BUILD / "testbin/sim-control", directory, *arguments)


def free_memory(gpu=0):
    return int(sim_control(sim_dir(), "free", gpu))


@contextlib.contextmanager
def refused(status, text=""):
    import gpuslice

    with pytest.raises(gpuslice.Error, match=text) as caught:
        yield
    assert caught.value.status == status


class Process:
    """Another process, which runs functions on request."""

    def __init__(self, **env):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with mock.patch.dict(os.environ, env):
            self.pid = self(os.getpid)

    def __call__(self, function, *arguments):
        return self._pool.submit(function, *arguments).result(DEADLINE)

    def kill(self):
        """Sends SIGKILL, and returns once the process is gone."""
        os.kill(self.pid, 9)
        self._pool.shutdown()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._pool.shutdown()


@functools.cache
def _driver():
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuInit(0) == 0
    return driver


@functools.cache
def context(gpu):
    """Returns the GPU's primary context, which stays for the life of the process."""
    handle = ctypes.c_void_p()
    assert _driver().cuDevicePrimaryCtxRetain(ctypes.byref(handle), gpu) == 0
    return handle


def _copy(gpu, target, source):
    assert _driver().cuCtxSetCurrent(context(gpu)) == 0
    return _driver().cuMemcpy(target, source, ctypes.c_size_t(8)) == 0


def write(address, value, gpu=0):
    """Returns whether `gpu` was allowed to store a 64-bit value."""
    return _copy(gpu, ctypes.c_void_p(address), ctypes.byref(ctypes.c_uint64(value)))


def read(address, gpu=0):
    """Returns a 64-bit value, or None if `gpu` may not read it."""
    value = ctypes.c_uint64()
    return value.value if _copy(gpu, ctypes.byref(value), ctypes.c_void_p(address)) else None
