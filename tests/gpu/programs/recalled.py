"""In a 6 GiB slice, a kernel waits for a sibling that needs what the kernel's process has freed."""

import subprocess
import sys
from ctypes import c_uint64

import kernels
from raw_cuda import MIB, alloc, call, check, get, make_context

make_context()
blocks = [alloc(512 * MIB) for _ in range(8)]
assert all(blocks)
if sys.argv[1:] != ["sibling"]:
    kernel, flag = kernels.load(kernels.waiting()), get("cuMemHostAlloc", 8, 0)
    for block in blocks:
        call("cuMemFree_v2", block)
    c_uint64.from_address(flag).value = 0
    check(kernels.launch(kernel, flag))
    try:
        subprocess.run([sys.executable, __file__, "sibling"], check=True, timeout=30)
    finally:
        c_uint64.from_address(flag).value = 1
    call("cuCtxSynchronize")
