"""Runs the built programs as a user would: an agent, and commands in its slices."""

import json
import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = (ROOT / os.environ.get("GPUSLICE_BUILD_DIR", "build")).resolve()
GPUSLICE = BUILD / "bin/gpuslice"
TENANT = BUILD / "testbin/tenant"
NEIGHBOUR = shlex.split(os.environ.get("GPUSLICE_NEIGHBOUR", ""))
MIB, GIB = 1 << 20, 1 << 30


def eventually(probe, what, seconds=60):
    """Returns the first true value of probe()."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not (value := probe()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def gpuslice(*arguments, **options):
    """Runs the CLI to its end."""
    command = [str(word) for word in (GPUSLICE, *arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


class Program:
    """A running command that is talked to by lines. It has a process group of its own."""

    def __init__(self, *command, env=None):
        self._errors = tempfile.TemporaryFile()
        self._pending = b""
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})},
            start_new_session=True,
        )

    def send(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    def line(self, seconds=120):
        while b"\n" not in self._pending:
            ready = select.select([self.process.stdout], [], [], seconds)[0]
            more = os.read(self.process.stdout.fileno(), 65536) if ready else b""
            assert more, f"{self.process.args} {'ended' if ready else 'hangs'}:\n{self.errors()}"
            self._pending += more
        line, self._pending = self._pending.split(b"\n", 1)
        return line.decode()

    def report(self, seconds=120):
        """Returns the next line that is a JSON object."""
        while not (line := self.line(seconds)).startswith("{"):
            pass
        return json.loads(line)

    def do(self, command):
        """Returns the result of one of the test tenant's commands."""
        self.send(command)
        return self.line().removeprefix(f"{command}: ")

    def errors(self):
        return os.pread(self._errors.fileno(), 1 << 24, 0).decode(errors="replace")[-6000:]

    def wait(self, seconds=120):
        self.process.stdin.close()
        return self.process.wait(seconds)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Agent:
    """A gpuslice-agent with a state directory and a metrics port of its own."""

    def __init__(self, *flags, keeper=False, files=None, build=BUILD, alone=False):
        """`files` limits how many the agent may have open. With `alone`, it gets no NEIGHBOUR."""
        self.state = Path(tempfile.mkdtemp(prefix="gpuslice-test-"))
        self.state.chmod(0o755)
        # While this stays bound the kernel gives the port to nobody else, even between restarts.
        self._port = socket.socket()
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._port.getsockname()[1]}"
        self.flags = flags
        self.build = build
        self.programs = []
        self.keeper = keeper
        self.neighbour = None
        self._alone = alone
        self._prefix = ("prlimit", f"--nofile={files}") if files else ()

    def __enter__(self):
        if self.keeper:
            self.start_keeper()
        self.start()
        if NEIGHBOUR and not self._alone:
            self.neighbour = self.run("--memory 2Gi --name busy-neighbour", *NEIGHBOUR)
            # Until it works it has loans open, which a program without a slice could take.
            eventually(lambda: (self.slice("busy-neighbour") or {}).get("gpu_seconds"), "its work")
        return self

    def __exit__(self, *error):
        neighbour_failed = self.neighbour and self.neighbour.process.poll() is not None
        for program in self.programs:
            program.kill()
        print(self.log())
        self.daemon.process.terminate()
        try:
            assert self.daemon.wait(30) in (0, -signal.SIGKILL), self.log()
            assert not neighbour_failed, self.neighbour.errors()
        finally:
            self.daemon.kill()
            if self.keeper:
                self.keeper.kill()
            self._port.close()
            shutil.rmtree(self.state)

    def start(self):
        """Starts it, or starts it again after `daemon.kill()`."""
        self.daemon = Program(
            *(*self._prefix, self.build / "bin/gpuslice-agent", "--state-dir", self.state),
            *("--metrics-address", self.address, *self.flags),
        )
        eventually(lambda: " serves " in self.log() or self.daemon.process.poll(), "the agent")
        assert self.daemon.process.poll() is None, self.log()

    def start_keeper(self):
        self.keeper = Program(self.build / "bin/gpuslice-keeper", "--state-dir", self.state)
        eventually(lambda: " serves " in self.keeper.errors(), "the keeper")

    def start_mps(self, env=None):
        mps = Program(self.build / "bin/gpuslice-mps", "--state-dir", self.state, env=env)
        self.programs.append(mps)
        eventually(lambda: " serves " in mps.errors(), "gpuslice-mps")
        return mps

    def simulator(self, *command):
        """Steers the simulated driver."""
        control = (BUILD / "testbin/sim-control", self.state / "sim")
        return subprocess.check_output([*control, *command], text=True)

    def log(self):
        return self.daemon.errors()

    def cli(self, command, *arguments):
        return gpuslice(command, "--state-dir", self.state, *arguments)

    def run(self, flags, *command, env=None):
        """Starts `command` in a slice. `flags` is a string, such as "--memory 8Gi"."""
        run = (GPUSLICE, "run", "--state-dir", self.state, *flags.split(), "--")
        self.programs.append(Program(*run, *command, env=env))
        return self.programs[-1]

    def tenant(self, flags):
        return self.run(flags, TENANT, "-")

    def status(self):
        done = self.cli("status", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout, object_hook=_with_numbers)

    def room(self):
        """Returns the bytes of the first GPU that no slice has reserved."""
        gpu = self.status()["gpus"][0]
        return gpu["capacity_bytes"] - gpu["reserved_bytes"]

    def slice(self, name):
        return next((s for s in self.status()["slices"] if s["spec"]["name"] == name), None)

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.address}{path}", timeout=10) as page:
            return page.read().decode()

    def metric(self, name, **labels):
        """Returns the sum of the series with these labels, or None if there is none."""
        values = [
            float(value)
            for found, value in re.findall(rf"^{name}({{.*}})? (\S+)$", self.get("/metrics"), re.M)
            if all(f'{key}="{wanted}"' in found for key, wanted in labels.items())
        ]
        return sum(values) if values else None


def _with_numbers(fields):
    """Protobuf's JSON has 64-bit numbers as strings."""
    counts = ("bytes", "refusals", "resizes", "kills", "throttled")
    return {key: int(value) if key.endswith(counts) else value for key, value in fields.items()}
