"""The stand-ins know every call of the driver's and of NVML's."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT
from symbols import SHIM, functions_of

HOOKS = ROOT / "client/shim/hooks"


def declared(header, result):
    """Returns every version of every function in one of CUDA's headers."""
    variable = {"cuda.h": "CUDA_INCLUDE_DIR", "nvml.h": "NVML_INCLUDE_DIR"}[header]
    directory = re.search(rf"^{variable}:PATH=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[
        1
    ]
    all_versions = ["-D__CUDA_API_VERSION_INTERNAL", "-DNVML_NO_UNVERSIONED_FUNC_DEFS"]
    names = set()
    for flags in (all_versions, [], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]):
        text = subprocess.check_output(
            ["cc", "-E", "-P", *flags, Path(directory, header)], text=True
        )
        text = re.sub(r"static inline [^(]*", "", text)
        names |= set(re.findall(rf"\b{result}\s+(?:__attribute__\S*\s+)?(\w+)\s*\((?!\s*\*)", text))
    assert len(names) > 300
    return names - {"__attribute__"}


def hooked(file):
    return set(re.findall(r"X\((\w+),", file.read_text()))


def test_every_call_in_cuda_h_is_hooked_or_listed_as_harmless():
    harmless = set(re.sub("#.*", "", (HOOKS / "unhooked.txt").read_text()).split())
    hooks = hooked(HOOKS / "hook_table.h")
    assert declared("cuda.h", "CUresult") - hooks - harmless == set()
    assert hooks & harmless == set()


def test_every_call_of_nvml_about_memory_processes_or_numbering_is_hooked():
    about = (
        "MemoryInfo|Process(es)?(Util|Detail|$|_v)|GetAccounting(Pids|Stats)|GetHandleBy|GetIndex"
    )
    calls = {
        name
        for name in declared("nvml.h", "nvmlReturn_t")
        if name.startswith("nvmlDevice") and re.search(about, name)
        if not re.search("Vgpu|BAR1|ConfCompute", name)
    }
    assert len(calls) > 20
    assert calls - hooked(ROOT / "client/shim/nvml/hooks.cc") == set()


@pytest.mark.parametrize(
    ("library", "header", "result"),
    [("libcuda.so.1", "cuda.h", "CUresult"), ("libnvidia-ml.so.1", "nvml.h", "nvmlReturn_t")],
)
def test_a_program_can_link_to_all_that_is_declared_or_simulated(library, header, result):
    wanted = declared(header, result) | functions_of(BUILD / "lib/gpuslice/sim" / library)
    assert wanted - functions_of(SHIM / library) == set()
