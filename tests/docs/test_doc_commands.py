"""The commands in the docs work. doc_commands.py decides which of them are run."""

import re
import shlex

import pytest
from doc_commands import SHELLS, UnknownCommandError, commands, parts, why_not_run
from doc_pages import PAGES, blocks, name_of
from harness import BUILD, ROOT, TENANT
from isolation import run_isolated

BLOCKS = [(f"{name_of(page)}:{line}", *rest) for page in PAGES for line, *rest in blocks(page)]
SHELL_BLOCKS = {at: text for at, language, text in BLOCKS if language in SHELLS}

# The machine has a driver, which is the simulated one, and `state` is an agent's state directory.
PRELUDE = f"""
PATH=$PWD/stand-ins:{BUILD}/bin:{BUILD}/testbin:{ROOT}/.deps/lint/bin:$PATH
sim-control state/sim install 2x80Gi {BUILD}/lib/gpuslice/sim
export LD_LIBRARY_PATH=$PWD/state/sim
sudo() {{ "$@"; }}
await() {{ for _ in {{1..1200}}; do eval "$1" &>/dev/null && return; sleep 0.05; done; eval "$1"; }}
# For a command that doesn't end by itself: it must go on until it is stopped.
briefly() {{ timeout 1 bash -c "$1" || (($? == 124)); }}
"""
AGENT = "gpuslice-agent --simulate 2x80Gi &\nawait 'gpuslice status'\n"
TRAINER = """gpuslice run --name trainer --memory 8Gi -- sleep 600 &
await 'gpuslice status | grep trainer'\n"""


def runnable(text):
    return [command for command in commands(text) if not why_not_run(command)]


def has_something_to_run(text):
    try:
        return bool(runnable(text))
    except UnknownCommandError:
        return True  # Its own test reports that.


def script_for(to_run):
    text = "\n".join(to_run)
    script = PRELUDE
    if (
        re.search(r"gpuslice (status|resize|drain|undrain|doctor)", text)
        and "gpuslice-agent" not in text
    ):
        script += AGENT
    if re.search(r"resize .*trainer", text) and "--name trainer" not in text:
        script += TRAINER
    for command in to_run:
        words = parts(command)[0] if parts(command) else [""]
        script += f"echo + {shlex.quote(command)}\n"
        is_daemon = words[0] in ("gpuslice-agent", "gpuslice-keeper", "gpuslice-mps")
        endless = "--watch" in words or (
            is_daemon and not {"--check", "--help", "--version"} & {*words}
        )
        if not re.search(r"&\s*(#.*)?$", command):
            script += f"briefly {shlex.quote(command)}\n" if endless else f"{command}\n"
            continue
        state = shlex.join(
            words[words.index("--state-dir") :][:2] if "--state-dir" in words else []
        )
        ready = {
            "gpuslice-agent": f"gpuslice status {state}",
            "gpuslice-keeper": f"gpuslice-keeper --check {state}",
        }.get(words[0], f"gpuslice status {state} | grep SLICE")
        script += f"{command}\nawait {shlex.quote(ready)}\n"
    return script


def run_block(text, directory):
    for folder in ("helm", "deploy", "examples", "python", "docs"):
        (directory / folder).symlink_to(ROOT / folder)
    (directory / "build").symlink_to(BUILD)
    (directory / "stand-ins").mkdir()
    # A user's program, which uses its slice. In the background it stays.
    stay = " hold" if re.search(r"gpuslice run .*&", text) else ""
    for name in ("stand-ins/python", "program"):
        (directory / name).write_text(f"#!/bin/sh\nexec {TENANT} info 'alloc a 64'{stay}\n")
        (directory / name).chmod(0o755)
    return run_isolated(script_for(runnable(text)), directory)


@pytest.mark.parametrize("at", SHELL_BLOCKS)
def test_a_blocks_make_targets_and_files_exist(at):
    text = SHELL_BLOCKS[at]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    for program, *words in (words for command in commands(text) for words in parts(command)):
        if program == "make":
            assert {word for word in words if re.fullmatch(r"[a-z][\w-]*", word)} <= set(targets)
        for word in (program, *words):
            if re.fullmatch(r"(\./)?(bench|deploy|examples|helm|scripts|tests)/[a-z\d_./-]*", word):
                assert (ROOT / word).exists()


@pytest.mark.parametrize(
    "at", [at for at, text in SHELL_BLOCKS.items() if has_something_to_run(text)]
)
def test_a_blocks_commands_that_need_no_gpu_or_cluster_work(at, tmp_path):
    runs_helm = any(command.startswith("helm") for command in runnable(SHELL_BLOCKS[at]))
    if runs_helm and not (ROOT / ".deps/lint/bin/helm").exists():
        pytest.skip("run 'scripts/install-deps lint'")
    done = run_block(SHELL_BLOCKS[at], tmp_path)
    assert done.returncode == 0, done.stdout


def test_no_commands_hide_in_other_blocks():
    command = re.compile(r"(\$ |(sudo|kubectl|helm|make|docker) |(build/bin/)?gpuslice\S* [a-z-])")
    assert [
        at for at, language, text in BLOCKS if language in ("", "console") and command.match(text)
    ] == [], "mark these as sh, or as text if they are output"


@pytest.mark.parametrize(
    "text",
    [
        "gpuslice run --memroy 1Gi -- true",
        "gpuslice status\ngpuslice resize nobody 1Gi",
        "gpuslice-agent --no-such-flag",
        "gpuslice status --watch \\\n  --no-such-flag",
    ],
)
def test_a_wrong_command_would_be_found(text, tmp_path):
    assert run_block(text, tmp_path).returncode != 0


def test_an_unknown_program_would_be_found():
    with pytest.raises(UnknownCommandError):
        why_not_run("gpuslice status | frobnicate")
