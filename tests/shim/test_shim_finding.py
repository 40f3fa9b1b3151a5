"""Under root's `gpuslice run`, the slice applies however a program finds the driver."""

import shutil
import subprocess
import sys

import pytest
from harness import BUILD, GIB, GPUSLICE, TENANT, gpuslice
from shim_harness import figures

pytestmark = pytest.mark.skipif(
    subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0,
    reason="this user can't make a mount namespace",
)
TOTAL = """
import ctypes, sys
def total_through(path):
    cuda, total = ctypes.CDLL(path), ctypes.c_size_t()
    assert cuda.cuInit(0) == cuda.cuDeviceTotalMem_v2(ctypes.byref(total), 0) == 0
    return total.value
"""


@pytest.fixture
def agent(start_agent):
    return start_agent("--simulate", "2x16Gi")


def run(agent, *command, **options):
    done = gpuslice("run", "--state-dir", agent.state, "--memory", "4Gi", "--", *command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_by_the_drivers_own_path_with_an_empty_environment(agent):
    program = f"{TOTAL}print(total_through(sys.argv[1]))"
    command = ("env", "-i", sys.executable, "-c", program, agent.state / "sim/libcuda.so.1")
    assert int(run(agent, *command)) == 4 * GIB


def test_from_the_memory_map(agent):
    program = f"""{TOTAL}
total_through("libcuda.so.1")
paths = {{line.split()[-1] for line in open("/proc/self/maps") if "libcuda" in line}}
print(*map(total_through, paths))"""
    assert run(agent, sys.executable, "-c", program).split() == [str(4 * GIB)]


def test_as_another_user(agent):
    # That user may not be able to reach the build.
    script = f"""mount -t tmpfs tmpfs /mnt && cp {TENANT} /mnt && touch /mnt/libcuda.so.1 &&
        mount --bind {agent.state}/sim/libcuda.so.1 /mnt/libcuda.so.1 &&
        setpriv --reuid 65534 --regid 65534 --clear-groups \
            env -i LD_LIBRARY_PATH=/mnt /mnt/tenant info"""
    assert figures(run(agent, "sh", "-c", script))["total"] == 4 * GIB


def test_with_a_compat_library_in_front(agent, tmp_path):
    original = BUILD / "lib/gpuslice/sim/libcuda.so.1"
    shutil.copy(original, tmp_path / "libcuda.so.999.1")
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so.999.1")
    command = ("/usr/bin/env", f"LD_LIBRARY_PATH={tmp_path}", TENANT, "info")
    assert figures(run(agent, *command, env={"LD_LIBRARY_PATH": str(tmp_path)}))["total"] == 4 * GIB
    assert (tmp_path / "libcuda.so.1").read_bytes() == original.read_bytes()


def test_a_slice_started_from_inside_another_is_its_own(agent):
    inner = (GPUSLICE, "run", "--state-dir", agent.state, "--memory", "2Gi", "--")
    command = (*inner, "env", f"LD_LIBRARY_PATH={agent.state}/sim", TENANT, "info")
    assert figures(run(agent, *command))["total"] == 2 * GIB
