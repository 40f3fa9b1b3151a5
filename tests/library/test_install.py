"""The installed library and package, as a project outside the tree uses them."""

import re
import shutil
import subprocess
import sys

import pytest
from harness import BUILD, ROOT
from library_harness import run, sim_control

CONSUMER = ROOT / "tests/library/consumer"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved, as an unpacked tarball is."""
    directory = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--component", "library", "--prefix", directory / "first")
    return (directory / "first").rename(directory / "moved")


@pytest.fixture
def env(prefix, scratch):
    sim_control(scratch / "sim", "install", "1x2Gi", BUILD / "lib/gpuslice/sim")
    return {"LD_LIBRARY_PATH": f"{scratch / 'sim'}:{prefix / 'lib'}"}


def test_find_package(prefix, scratch, env):
    source = shutil.copytree(CONSUMER, scratch / "source")
    run("cmake", "-S", source, "-B", scratch / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", scratch / "build")
    assert run(scratch / "build/consumer", env=env) == "3000000\n"


@pytest.mark.parametrize(
    "compiler, standard, source", [("cc", "c99", "main.c"), ("c++", "c++17", "main.cc")]
)
def test_pkg_config(compiler, standard, source, prefix, scratch, env):
    search = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "gpuslice", env=search).split()
    run(compiler, f"-std={standard}", *STRICT, CONSUMER / source, "-o", scratch / "main", *flags)
    assert run(scratch / "main", env=env) == "3000000\n"


def test_pip(scratch, env):
    source = shutil.copytree(ROOT / "python", scratch / "source")
    offline = ["--no-index", "--no-build-isolation", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", scratch / "site", source)
    assert (scratch / "site/gpuslice/py.typed").exists()
    program = "import gpuslice; print(gpuslice.GrowableBuffer(1000).size)"
    env["PYTHONPATH"] = str(scratch / "site")
    assert run(sys.executable, "-c", program, env=env) == "1000\n"


def test_an_unloadable_driver_is_reported(prefix, scratch):
    (scratch / "libcuda.so.1").write_text("not a library")
    result = subprocess.run(
        [sys.executable, "-c", "import gpuslice; gpuslice.GrowableBuffer(1)"],
        env={"LD_LIBRARY_PATH": f"{scratch}:{prefix / 'lib'}", "PYTHONPATH": str(ROOT / "python")},
        capture_output=True,
        text=True,
    )
    assert "Error: can't load the CUDA driver" in result.stderr


def test_it_exports_its_header_and_needs_only_the_c_library(prefix):
    library = prefix / "lib/libgpuslice.so.0"
    header = (prefix / "include/gpuslice/gpuslice.h").read_text()
    declared = set(re.findall(r"\b(gpuslice_\w+)\(", header))
    symbols = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    assert set(symbols) == {f"{name}@@GPUSLICE_0" for name in declared} | {"GPUSLICE_0"}
    needed = re.findall(r"NEEDED\s+(\S+)", run("objdump", "-p", library))
    assert [name for name in needed if not re.match(r"(lib(c|m|dl|pthread)\.|ld-)", name)] == []
