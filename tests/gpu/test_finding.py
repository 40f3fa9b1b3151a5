"""However a program finds the real driver, it gets the slice and can link to all of it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import GIB, Agent
from symbols import SHIM, functions_of

pytestmark = pytest.mark.real_gpu

TOTAL = """
import ctypes, sys
cuda, total = ctypes.CDLL(sys.argv[1]), ctypes.c_size_t()
assert cuda.cuInit(0) == cuda.cuDeviceTotalMem_v2(ctypes.byref(total), 0) == 0
print(total.value)"""


def system_path(name):
    cache = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    return Path(re.search(rf"\s{re.escape(name)} .*=> (.*)", cache)[1])


@pytest.fixture(scope="module")
def agent():
    with Agent("--only-gpus", "0") as agent:
        yield agent


@pytest.mark.parametrize("library", ["libcuda.so.1", "libnvidia-ml.so.1"])
def test_the_stand_ins_export_all_that_the_driver_does(library):
    assert functions_of(system_path(library)) - functions_of(SHIM / library) == set()


@pytest.mark.parametrize("way", ["name", "path", "compat"])
def test_with_an_empty_environment(agent, way):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user can't make a mount namespace")
    compat = Path("/usr/local/cuda/compat/libcuda.so.1")
    if way == "compat" and not compat.exists():
        pytest.skip("this machine has no compat library")
    paths = {
        "name": "libcuda.so.1",
        "path": system_path("libcuda.so.1").resolve(),
        "compat": compat,
    }
    command = ("env", "-i", sys.executable, "-c", TOTAL, paths[way])
    done = agent.cli("run", "--memory", "4Gi", "--", *command)
    assert done.stdout == f"{4 * GIB}\n", done.stderr
