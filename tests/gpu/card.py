"""The real GPU, as seen from outside any slice."""

import ctypes
import functools
import subprocess
import sys

from harness import ROOT

PROGRAMS = ROOT / "tests/gpu/programs"


def python(program, *arguments):
    return (sys.executable, PROGRAMS / program, *arguments)


@functools.cache
def _nvml():
    nvml, device = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
    assert nvml.nvmlInit_v2() == 0
    assert nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device)) == 0
    return nvml, device


def free_bytes():
    nvml, device = _nvml()
    total_free_used = (ctypes.c_uint64 * 3)()
    assert nvml.nvmlDeviceGetMemoryInfo(device, total_free_used) == 0
    return total_free_used[1]


def processes():
    """Returns the bytes of each process that has a context, by pid."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = [line.split(",") for line in subprocess.check_output(query, text=True).splitlines()]
    return {int(pid): int(mib) << 20 for pid, mib in rows}
