"""The launch hooks, over a driver whose launches take memory."""

import subprocess
import sys

from shim_harness import HERE, VIEW, run

PROGRAM = """
import ctypes
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()

def launch(mib, kernel=1):
    numbers = (kernel, 2, 3, 4, 5, 6, 7, mib, 8, 9, 10)
    print(cuda.cuLaunchKernel(*map(ctypes.c_long, numbers)))

launch(0)
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
launch(0), launch(0, kernel=0), launch(2048), launch(2048), launch(0)
"""


def test_a_launch_gets_memory_from_its_slice_and_no_more(start_agent, tmp_path):
    # The simulator's own name is libcuda.so.1, so link against an empty library with its new one.
    build = ["cc", "-shared", "-fPIC", f"-L{tmp_path}", "-o"]
    subprocess.run([*build, tmp_path / "libsim.so", "-xc", "/dev/null"], check=True)
    link = ["-Wl,--no-as-needed,-rpath,$ORIGIN", "-lsim"]
    subprocess.run([*build, tmp_path / "real.so", HERE / "launching_driver.c", *link], check=True)

    agent = start_agent("--simulate", "1x16Gi")
    script = f"""cd {VIEW}/gpuslice/driver && mv libgpuslice-real-cuda.so libsim.so &&
                 cp {tmp_path}/real.so libgpuslice-real-cuda.so && exec "$0" -c "$1" """
    flags = f"--state-dir {agent.state} --memory 4Gi"
    results = run("sh", "-c", script, sys.executable, PROGRAM, flags=flags).split()
    not_initialized, ok, invalid, out_of_memory = "3", "0", "1", "2"
    assert results == [not_initialized, ok, invalid, ok, out_of_memory, ok]
