"""Each framework gives the bare GPU's result in a slice, and is stopped at the slice's size."""

import os
import shutil
import subprocess

import card
import pytest
from harness import GIB, MIB, Agent, Program, eventually

pytestmark = pytest.mark.real_gpu

SIZE = 4 * GIB
MARGIN = 128 * MIB
TORCH_ERROR = "OutOfMemoryError"
ERRORS = {
    "Torch": TORCH_ERROR,
    "ExpandableSegments": TORCH_ERROR,
    "MallocAsync": TORCH_ERROR,
    "Graphs": TORCH_ERROR,
    "GraphMemory": TORCH_ERROR,
    "Compile": TORCH_ERROR,
    "SharedTensors": TORCH_ERROR,
    "DataLoader": TORCH_ERROR,
    "Nccl": TORCH_ERROR,
    "Transformers": TORCH_ERROR,
    "Jax": "RESOURCE_EXHAUSTED",
    "CuPy": "OutOfMemoryError",
    "CudaCore": "CUDA_ERROR_OUT_OF_MEMORY",
    "Static": "cudaErrorMemoryAllocation",
}
SOAK_SECONDS = int(os.environ.get("GPUSLICE_SOAK_SECONDS", "60"))


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    commands = {name: card.python("framework.py", name) for name in ERRORS if name != "Static"}
    if shutil.which("nvcc"):
        program = tmp_path_factory.mktemp("nvcc") / "static_program"
        source = card.PROGRAMS / "static_program.cu"
        subprocess.run(
            ["nvcc", "-arch=native", "-cudart=static", source, "-o", program], check=True
        )
        commands["Static"] = (program,)
    return commands


def reports_of(programs):
    """One program's failure is kept for its own test, and doesn't fail the others."""
    reports = {}
    for name, program in programs.items():
        try:
            reports[name] = program.report(300)
        except AssertionError as error:
            reports[name] = {"failure": str(error)}
    return reports


@pytest.fixture(scope="module")
def bare(commands):
    """Each one's report with no gpuslice, and what its context and libraries take."""
    programs = {name: Program(*command) for name, command in commands.items()}
    reports = reports_of(programs)
    used = card.processes()
    for report in reports.values():
        if "pid" in report:
            report["context"] = used[report["pid"]] - report["pool"]
    for program in programs.values():
        program.kill()
    eventually(lambda: not card.processes(), "the card to be idle")
    return reports


def start_all(agent, commands):
    return {
        name: agent.run(f"--memory {SIZE // MIB}Mi --name {name}", *command)
        for name, command in commands.items()
    }


@pytest.fixture(scope="class")
def running(commands, bare):
    with Agent("--only-gpus", "0", "--on-demand", keeper=True, alone=True) as agent:
        programs = start_all(agent, commands)
        yield agent, programs, reports_of(programs)


class TestAtTheLimit:
    """The agent takes memory only for slices, so the card's free memory shows what one costs."""

    @pytest.mark.parametrize("name", ERRORS)
    def test_framework(self, name, bare, running):
        agent, programs, reports = running
        if name not in programs:
            pytest.skip("there is no nvcc")
        assert "failure" not in bare[name], bare[name]["failure"]
        assert reports[name].get("result") == bare[name]["result"], reports[name].get("failure")

        program = programs[name]
        program.send("fill")
        full = program.report(60)
        free_when_full = card.free_bytes()
        program.kill()
        eventually(lambda: agent.slice(name) is None, "its slice to end")
        eventually(lambda: card.free_bytes() - free_when_full > SIZE - MARGIN, "its memory", 10)
        over = card.free_bytes() - free_when_full - SIZE
        pool = reports[name]["pool"]
        unused = SIZE - bare[name]["context"] - (pool + full["beside"] if pool else full["filled"])
        print(
            f"\n{name} {reports[name]['version']}: context {bare[name]['context'] // MIB} MiB,"
            f" filled {full['filled'] // MIB} MiB, over {over / MIB:.0f} MiB,"
            f" unused {unused / MIB:.0f} MiB"
        )
        assert ERRORS[name] in full["error"]
        assert pool in (0, SIZE * 3 // 4) and full["filled"] > 0.9 * pool
        assert over <= MARGIN
        assert unused <= MARGIN


def test_on_a_held_card_all_go_on_after_a_refusal_and_none_is_killed(commands, bare, start_agent):
    agent = start_agent("--only-gpus", "0", keeper=True)
    programs = start_all(agent, commands)
    expected = {name: report.get("result") for name, report in bare.items()}

    def results():
        return {n: r.get("result", r.get("failure")) for n, r in reports_of(programs).items()}

    def tell_all(line):
        for name, program in programs.items():
            program.send("fill" if name == "Static" and line.startswith("soak") else line)

    assert results() == expected
    tell_all(f"soak {SOAK_SECONDS}")
    soaked = reports_of(programs)
    print({name: report.get("rounds") for name, report in soaked.items()})
    assert not {name: report["failure"] for name, report in soaked.items() if "failure" in report}
    tell_all("again")
    assert results() == expected
    assert agent.metric("gpuslice_slice_kills_total") == 0
