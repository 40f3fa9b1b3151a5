"""The shim, as the image has it, loads in any image with glibc 2.28 or newer."""

import platform
import re

import pytest
from harness import BUILD, ROOT
from kube_sandbox import run as output
from shim_harness import LINKED_OUTPUT, LINKED_TENANT, VIEW, run

MACHINE = platform.machine()
TOOLS = ROOT / f".deps/portable/bin/{MACHINE}-conda-linux-gnu"
GLIBC = ROOT / f".deps/portable/{MACHINE}-conda-linux-gnu/sysroot/lib64"
LIBRARIES = {"libcuda.so.1": "cu", "libnvidia-ml.so.1": "nvml"}

pytestmark = pytest.mark.skipif(not GLIBC.exists(), reason="run 'scripts/install-deps portable'")


@pytest.fixture(scope="module")
def built():
    output(ROOT / "scripts/build-portable", BUILD)
    return BUILD / "portable/lib/gpuslice"


@pytest.mark.parametrize("library", LIBRARIES)
def test_it_needs_only_public_symbols_of_glibc_2_28(built, library):
    headers = output("objdump", "-p", built / "shim" / library)
    versions = re.findall(r"^ +0x\S+ 0x\S+ \d+ (\S+)$", headers, re.M)
    assert versions
    for version in versions:
        assert (match := re.fullmatch(r"GLIBC_2\.(\d+)[.\d]*", version)) and int(match[1]) <= 28
    needed = re.findall(r"NEEDED +(\S+)", headers)
    assert needed
    for name in needed:
        assert re.match(r"(libc|libm|libdl|libpthread)\.so|ld-linux|libgpuslice-real-", name)


@pytest.mark.parametrize(("library", "prefix"), LIBRARIES.items())
def test_it_exports_only_the_drivers_names(built, library, prefix):
    names = output("nm", "-D", "--defined-only", "-j", built / "shim" / library).split()
    assert names and [name for name in names if not re.match(f"{prefix}[A-Z]", name)] == []


@pytest.mark.parametrize("glibc", ["2.28", "the host's"])
def test_it_runs_on_glibc(built, glibc, tmp_path):
    program = tmp_path / "linked"
    loader = f"{GLIBC}/ld-2.28.so --library-path {VIEW}:{GLIBC}"
    script = f"""set -e
        ln -sf {built}/shim/libcuda.so.1 {VIEW}/libcuda.so.1
        ln -sf {built}/shim/libcuda.so.1 {VIEW}/libcuda.so
        ln -sf {built}/sim/libcuda.so.1 {VIEW}/gpuslice/driver/libgpuslice-real-cuda.so
        {TOOLS}-gcc {LINKED_TENANT} -o {program} -L{VIEW} -lcuda
        {loader if glibc == "2.28" else ""} {program}"""
    assert run("sh", "-c", script) == LINKED_OUTPUT
