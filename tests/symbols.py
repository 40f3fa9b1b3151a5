"""What shared libraries export."""

import re
import subprocess

from harness import BUILD

SHIM = BUILD / "lib/gpuslice/shim"


def functions_of(library):
    """Returns its CUDA and NVML calls. The debugger's are in none of NVIDIA's link libraries."""
    table = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return set(re.findall(r" ((?:cu|nvml)[A-Z]\w*)", table))
