"""Help, versions, and mistakes on the command line."""

import re
import subprocess

import pytest
from harness import BUILD, GPUSLICE, ROOT, gpuslice
from help_texts import help_texts
from isolation import run_isolated

VERSION = re.search(r"project\(gpuslice VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]


def test_every_command_has_help_with_an_example():
    texts = help_texts()
    assert {"gpuslice drain", "gpuslice doctor", "gpuslice-agent"} < set(texts)
    for command, text in texts.items():
        assert re.search(rf"^Example:\n +{command}\b", text, re.M), text


def test_every_program_and_package_has_the_same_version():
    for program in (BUILD / "bin").iterdir():
        assert subprocess.check_output([program, "--version"], text=True).split()[-1] == VERSION
    assert f'\nversion = "{VERSION}"\n' in (ROOT / "python/pyproject.toml").read_text()
    chart = (ROOT / "helm/gpuslice/Chart.yaml").read_text()
    assert f"\nversion: {VERSION}\n" in chart and f'\nappVersion: "{VERSION}"\n' in chart


@pytest.mark.parametrize(
    ("command", "status", "part"),
    [
        ("drain --timeout soon", 2, '"soon" is not a time'),
        ("drain --timeout 0", 2, "above zero"),
        ("drain --timeout 1h30", 2, '"1h30" is not a time'),
        ("undrain --timeout=-5s", 2, "above zero"),
        ("drain --timeout 5m --no-wait", 2, "excludes"),
        ("doctor --host-root /no/such/place", 2, "--host-root"),
        ("drain", 1, "no agent is running"),
        ("undrain", 1, "no agent is running"),
        ("status --watch", 1, "no agent is running"),
    ],
)
def test_mistakes(node, command, status, part):
    done = gpuslice(*command.split(), "--state-dir", node.root)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (status, "") and part in line


@pytest.mark.parametrize("command", ["status", "drain", "doctor", "run --memory 1Gi"])
def test_an_empty_state_directory_is_not_taken_for_the_default(command):
    done = run_isolated(f"{GPUSLICE} {command} --state-dir ''", ROOT)
    assert done.returncode in (2, 125) and "--state-dir: it is empty" in done.stdout
