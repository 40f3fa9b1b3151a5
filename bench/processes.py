"""The processes that a benchmark starts."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Callable, Union

Command = Sequence[Union[str, Path]]


class Failure(Exception):
    """Why a figure couldn't be measured."""


class Process:
    """A command in a process group of its own, which ends with its `with` block."""

    def __init__(self, command: Command, env: Mapping[str, str] | None = None) -> None:
        self._log = tempfile.TemporaryFile()
        self._pending = b""
        self.started = time.monotonic()
        try:
            self.popen = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                bufsize=0,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )
        except OSError as error:
            raise Failure(f"cannot run {command[0]}: {error.strerror}") from error
        assert self.popen.stdin and self.popen.stdout
        self.input, self._output = self.popen.stdin, self.popen.stdout

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *error: object) -> None:
        self.end()

    def log(self) -> str:
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    def failure(self, what: str) -> Failure:
        """Kills it, and returns `what` with the last line of its log."""
        self.kill()
        return Failure(": ".join([what, *self.log().strip().splitlines()[-1:]]))

    def send(self, line: str) -> None:
        try:
            self.input.write(f"{line}\n".encode())
        except (BrokenPipeError, ValueError):
            raise self.failure("it ended") from None

    def line(self, seconds: float) -> str:
        readable = select.poll()
        readable.register(self._output, select.POLLIN)
        while b"\n" not in self._pending:
            if not readable.poll(seconds * 1000):
                raise self.failure(f"no answer in {seconds:.0f} s")
            if not (more := os.read(self._output.fileno(), 1 << 16)):
                raise self.failure("it ended")
            self._pending += more
        line, self._pending = self._pending.split(b"\n", 1)
        return line.decode(errors="replace")

    def answer(self, seconds: float) -> Any:
        """Returns the next line that is a JSON object; a limiter may print others."""
        while not (line := self.line(seconds)).startswith('{"'):
            pass
        return json.loads(line)

    def wait_until(self, done: Callable[[], object], what: str, seconds: float = 120) -> float:
        """Returns the seconds from its start until done()."""
        end = time.monotonic() + seconds
        while not done():
            if self.popen.poll() is not None or time.monotonic() > end:
                raise self.failure(f"waited in vain for {what}")
            time.sleep(0.002)
        return time.monotonic() - self.started

    def kill(self) -> None:
        if self.popen.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()

    def end(self) -> None:
        """Stops it. One whose input has been closed is expected to end by itself."""
        if not self.input.closed:
            self.popen.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(5)
        self.kill()
        self.input.close()

    def cpu_seconds(self) -> float:
        """The CPU time of all its threads, ended ones too."""
        return time.clock_gettime((~self.popen.pid << 3) | 2)  # As clock_getcpuclockid makes it.

    def resident_mib(self) -> float:
        pages = int(Path(f"/proc/{self.popen.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / (1 << 20)


def start_agent(build: Path, state: Path, *flags: str) -> tuple[Process, float]:
    """Returns the agent once it serves, and the seconds that that took."""
    agent = Process([build / "bin/gpuslice-agent", "--state-dir", state, *flags])
    return agent, agent.wait_until(lambda: " serves " in agent.log(), "the agent")


def start_keeper(build: Path, state: Path) -> Process:
    keeper = Process([build / "bin/gpuslice-keeper", "--state-dir", state])
    keeper.wait_until((state / "keeper.sock").exists, "the keeper")
    return keeper
