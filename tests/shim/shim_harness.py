"""What the shim's tests add to the harness."""

import re
import sys
from pathlib import Path

from harness import BUILD, GIB, gpuslice

HERE = Path(__file__).resolve().parent
SHIM_TEST = BUILD / "testbin/shim_test"
CTYPES_TENANT = (sys.executable, HERE / "ctypes_tenant.py")
LINKED_TENANT = HERE / "linked_tenant.c"
LINKED_OUTPUT = f"{4 * GIB} CUDA_SUCCESS CUDA_ERROR_OUT_OF_MEMORY\n"
ALLOCATORS = ["arena", "driver"]
OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"
# For a shell in a slice: the directory with its libraries.
VIEW = '"${LD_LIBRARY_PATH%%:*}"'


def run(*command, flags="--simulate 1x80Gi --memory 4Gi"):
    """Runs a command in a slice of a private agent, and returns its output."""
    done = gpuslice("run", *flags.split(), "--", *command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def passed(output):
    """Returns how many of a GoogleTest program's tests passed."""
    return int(re.search(r"\[  PASSED  \] (\d+) test", output)[1])


def figures(answer):
    """Reads the test tenant's "name=number name=number"."""
    return {name: int(number) for name, number in re.findall(r"(\w+)=(\d+)", answer)}


def with_context(agent, flags, *wrapper):
    """Starts the ctypes tenant, and has it make its context."""
    tenant = agent.run(flags, *wrapper, *CTYPES_TENANT)
    assert tenant.do("context") == "ok", tenant.errors()
    return tenant
