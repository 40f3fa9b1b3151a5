"""`gpuslice run` stands in for its command, and leaves nothing behind."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, GIB, GPUSLICE, TENANT, Agent, Program, eventually, gpuslice

SMALL = ("--simulate", "1x8Gi", "--memory", "2Gi")


@pytest.fixture(scope="module")
def agent():
    with Agent("--simulate", "1x16Gi") as shared:
        yield shared


@pytest.fixture
def scratch():
    """Has a shorter path than tmp_path, as sockets need, and is open to other users."""
    with tempfile.TemporaryDirectory(prefix="gs-") as directory:
        os.chmod(directory, 0o777)
        yield Path(directory)


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:

        def start_program(*command, **options):
            program = Program(*command, **options)
            stack.callback(program.kill)
            return program

        yield start_program


@pytest.fixture
def alone(scratch):
    """Prefixes a command so that the default state directories are the test's own, and empty."""
    unshare = ["unshare", "--mount" if os.geteuid() == 0 else "-rm"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("mount namespaces are not allowed here")
    hide = 'mount -t tmpfs tmpfs /var/lib && exec "$@"'
    return [*unshare, "sh", "-c", hide, "sh", "env", f"TMPDIR={scratch}"]


def run(agent, *command, **options):
    return gpuslice("run", "--state-dir", agent.state, "--memory", "1Gi", *command, **options)


def agents_under(directory):
    """Returns the pids of the running agents whose state is in `directory`."""
    pids = []
    for cmdline in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            words = cmdline.read_bytes().split(b"\0")
            if words[0].endswith(b"/gpuslice-agent") and words[2].startswith(bytes(directory)):
                pids.append(int(cmdline.parent.name))
    return pids


def is_clean(directory):
    return not agents_under(directory) and not list(directory.glob("*/*"))


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["true"], 0),
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -KILL $$"], 137),
        (["no-such-program"], 127),
        (["/etc/passwd"], 126),
    ],
)
def test_the_exit_status_is_the_commands(agent, command, status):
    assert run(agent, "--", *command).returncode == status
    assert agent.status()["slices"] == []


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "QUIT", "USR1"])
def test_signals_are_passed_on(agent, name):
    script = (
        f"import signal as s, sys; wanted = [s.SIG{name}]; s.pthread_sigmask(s.SIG_BLOCK, wanted);"
        "print('ready'); print(s.sigwait(wanted).name); sys.exit(3)"
    )
    program = agent.run("--memory 1Gi", sys.executable, "-Sc", script)
    assert program.line() == "ready"
    program.process.send_signal(getattr(signal, f"SIG{name}"))
    assert program.line() == f"SIG{name}"
    assert program.wait() == 3


def test_standard_input_and_output_are_the_commands_alone(agent):
    done = run(agent, "--", "cat", input="one\ntwo")
    assert done.stdout == "one\ntwo"
    assert done.stderr == "gpuslice: the GPUs are simulated; no kernel will run\n"


@pytest.mark.parametrize("dashes", [["--"], []])
def test_arguments_are_untouched(agent, dashes):
    words = ["[a,b]", "", "two words", "--memory", "-h", "status", "a,b", "$HOME", "--", "++", "*"]
    done = run(agent, *dashes, "printf", r"%s\n", *words)
    assert done.stdout.split("\n")[:-1] == words, done.stderr


def test_the_command_inherits_its_environment_files_and_signal_settings(agent):
    script = "env --list-signal-handling true 2>&1; ls /proc/self/fd; env"
    command = ["sh", "-c", script]
    bare = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    sliced = run(agent, "--", *command).stdout.splitlines()
    assert {line.split("=")[0] for line in set(bare) ^ set(sliced)} == {"LD_LIBRARY_PATH"}


def test_a_nested_run_has_its_own_slice(agent):
    inner = (GPUSLICE, "run", "--state-dir", agent.state, "--memory", "3Gi", "--", TENANT, "info")
    assert f"total={3 * GIB} " in run(agent, "--", *inner).stdout


def test_a_private_agent_is_found_by_status_and_resize_and_ends_with_the_run(alone, scratch, start):
    tenant = start(*alone, GPUSLICE, "run", *SMALL, "--name", "mine", "--", TENANT, "-")
    assert tenant.do("alloc a 1024") == "ok"
    subprocess.check_call([*alone, GPUSLICE, "resize", "mine", "3Gi"])
    status = json.loads(subprocess.check_output([*alone, GPUSLICE, "status", "--json"]))
    assert [int(each["bytes"]) for each in status["slices"]] == [3 * GIB]
    assert tenant.wait() == 0
    assert is_clean(scratch)


def test_a_private_agent_outlives_a_killed_run_only_as_long_as_the_command(alone, scratch, start):
    tenant = start(*alone, GPUSLICE, "run", *SMALL, "--", TENANT, "-")
    assert tenant.do("alloc a 512") == "ok"
    tenant.process.kill()
    tenant.process.wait()
    assert tenant.do("alloc b 512") == "ok"
    tenant.process.stdin.close()
    eventually(lambda: is_clean(scratch), "the agent and its directory to go")


def test_a_private_agent_that_is_killed_is_started_again(scratch, start):
    tenant = start(GPUSLICE, "run", "--state-dir", scratch, *SMALL, "--name", "t", TENANT, "-")
    assert tenant.do("alloc a 64") == tenant.do("fill a 7") == "ok"
    (pid,) = agents_under(scratch)
    os.kill(pid, signal.SIGKILL)
    assert tenant.do("alloc b 512") == tenant.do("check a 7") == "ok"
    sizes = itertools.count(100)

    def passes_on_a_warning():
        gpuslice("resize", "--state-dir", scratch, "t", f"{next(sizes)}Gi")
        return "cannot resize" in tenant.errors()

    eventually(passes_on_a_warning, "run to follow the new agent's events")
    assert tenant.wait() == 0
    eventually(lambda: is_clean(scratch), "the agent to end")


def test_two_runs_share_an_agent_that_stays_for_the_later_one(scratch, start):
    command = (GPUSLICE, "run", "--state-dir", scratch, *SMALL, "--", TENANT, "-")
    first = start(*command)
    assert first.do("alloc a 1024") == "ok"
    second = start(*command)
    assert second.do("alloc a 512") == "ok"
    assert len(agents_under(scratch)) == 1
    assert first.wait() == 0
    assert second.do("alloc b 512") == "ok"
    assert second.wait() == 0
    eventually(lambda: is_clean(scratch), "the agent to end")


def test_runs_that_start_and_end_at_once_all_succeed(scratch, start):
    repeat = ("sh", "-c", 'for i in 1 2 3 4; do "$@" || exit; done', "sh")
    command = (GPUSLICE, "run", "--state-dir", scratch, *SMALL, "--", TENANT, "alloc a 1024")
    for program in [start(*repeat, *command) for _ in range(3)]:
        assert program.wait() == 0, program.errors()
        assert [program.line() for _ in range(4)] == ["alloc a 1024: ok"] * 4
    eventually(lambda: is_clean(scratch), "the agent to end")


def install(prefix):
    """Copies the programs and their libraries, and returns the directory of the programs."""
    shutil.copytree(BUILD / "lib/gpuslice", prefix / "lib/gpuslice")
    (prefix / "bin").mkdir()
    for program in (GPUSLICE, BUILD / "bin/gpuslice-agent", TENANT):
        shutil.copy(program, prefix / "bin")
    return prefix / "bin"


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to become another user")
def test_another_user_runs_a_private_agent_but_cannot_use_roots(agent, scratch):
    programs = install(scratch / "installed")

    def as_nobody(state):
        command = [programs / "gpuslice", "run", "--state-dir", state, *SMALL, "--"]
        return subprocess.run(
            [*command, programs / "tenant", "alloc a 1024"],
            **{"user": 65534, "group": 65534, "extra_groups": []},
            capture_output=True,
            text=True,
            timeout=120,
        )

    assert as_nobody(scratch / "state").stdout == "alloc a 1024: ok\n"
    refused = as_nobody(agent.state)
    assert refused.returncode == 125
    assert "run this as the agent's user" in refused.stderr


def test_paths_may_have_spaces_and_be_as_long_as_a_socket_allows(scratch):
    programs = install(scratch / "my programs" / ("p" * 200))
    state = f"{scratch}/my state 100%?#".ljust(107 - len("/agent.sock"), "x")
    command = [programs / "gpuslice", "run", "--state-dir", state, *SMALL, "--", TENANT, "info"]
    assert f"total={2 * GIB} " in subprocess.check_output(command, text=True, timeout=120)


def test_a_relative_state_directory_survives_a_change_of_directory(scratch):
    command = ("sh", "-c", 'cd / && exec "$0" info', TENANT)
    done = gpuslice("run", "--state-dir", "state", *SMALL, "--", *command, cwd=scratch)
    assert f"total={2 * GIB} " in done.stdout, done.stderr
