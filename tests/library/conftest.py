"""A process can load only one driver, so each marked test is run again in a process of its own."""

import os
import sys

import pytest
from harness import BUILD, GPUSLICE, ROOT

pytest.register_assert_rewrite("library_harness")
from library_harness import SIM_DIR_VARIABLE, run, sim_control  # noqa: E402

sys.path.insert(0, str(ROOT / "python"))
RERUN_VARIABLE = "GPUSLICE_TEST_RERUN"


def pytest_configure(config):
    config.addinivalue_line("markers", "machine(spec): runs on a simulated machine, in no slice")
    config.addinivalue_line("markers", "in_slice(spec, *flags): runs under `gpuslice run`")


@pytest.fixture
def scratch(tmp_path_factory):
    """Like tmp_path, but short enough for the sockets under it."""
    return tmp_path_factory.mktemp("s")


@pytest.fixture(autouse=True)
def _scratch_for_rerun(request, scratch):
    request.node.scratch = scratch


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    machine = pyfuncitem.get_closest_marker("machine")
    in_slice = pyfuncitem.get_closest_marker("in_slice")
    if RERUN_VARIABLE in os.environ or not (machine or in_slice):
        return None

    scratch = pyfuncitem.scratch
    sim = scratch / "sim"
    env = {RERUN_VARIABLE: "1", SIM_DIR_VARIABLE: str(sim)}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    command += [f"--basetemp={scratch / 'tmp'}", f"{pyfuncitem.path}::{pyfuncitem.name}"]
    if machine:
        sim_control(sim, "install", machine.args[0], BUILD / "lib/gpuslice/sim")
        env["LD_LIBRARY_PATH"] = f"{sim}:{BUILD / 'lib'}"
    else:
        prefix = [GPUSLICE, "run", "--state-dir", scratch, "--simulate"]
        command = [*prefix, *in_slice.args, "--", *command]
    assert "1 passed" in run(*command, env=env)
    return True
