"""The ways to run a program that the GPU benchmark compares, and how they take turns."""

from __future__ import annotations

import contextlib
import os
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Callable

from processes import Command, Failure, Process
from table import Cell

BARE, CONTROL, ARENA, DRIVER = "bare", "bare again", "arena", "driver"
PATIENCE = 15  # Seconds for an answer.
ORDER = random.Random(0)  # A burst's speed depends on whose came before it.


@dataclass
class Variant:
    name: str
    prefix: Command = ()
    env: Mapping[str, str] = field(default_factory=dict)


class Crew:
    """Copies of a worker under one variant. They start at once, and again after a crash."""

    def __init__(
        self, variant: Variant, worker: Command, copies: int = 1, patience: float = PATIENCE
    ) -> None:
        self._variant, self._worker, self._copies = variant, worker, copies
        self._patience = patience
        self._processes: list[Process] = []
        self._pids: list[int] = []
        self._cannot_start: Failure | None = None
        self._start()

    def _start(self) -> None:
        self._pids = []
        command = [*self._variant.prefix, *self._worker]
        try:
            self._processes = [Process(command, self._variant.env) for _ in range(self._copies)]
        except Failure as failure:
            self._cannot_start = failure

    def ready(self) -> list[int]:
        """Returns the workers' pids, once they have started."""
        if self._pids and any(each.popen.returncode is not None for each in self._processes):
            self.end()
            self._start()
        if not self._pids and not self._cannot_start:
            try:
                self._pids = [each.answer(self._patience)["pid"] for each in self._processes]
            except Failure as failure:
                self._cannot_start = failure
        if self._cannot_start:
            raise self._cannot_start
        return self._pids

    def send(self, *words: object) -> None:
        self.ready()
        for process in self._processes:
            process.send(" ".join(map(str, words)))

    def receive(self) -> list[float]:
        """Returns the samples of all the workers."""
        answers = [process.answer(self._patience) for process in self._processes]
        for answer in answers:
            if "error" in answer:
                raise Failure(answer["error"])
        return [sample for answer in answers for sample in answer["samples"]]

    def ask(self, *words: object) -> list[float]:
        self.send(*words)
        return self.receive()

    def ask_child(self, *words: object) -> list[float]:
        """For a command that starts another process, which answers first."""
        self.send(*words)
        try:
            return self.receive()
        finally:
            with contextlib.suppress(Failure):
                self.receive()  # From the worker, once the child has ended.

    def ask_pinned(self, *words: object) -> list[float]:
        """Asks on the same CPU for every variant, since CPUs differ by more than 1%."""
        cpus = os.sched_getaffinity(0)
        with contextlib.suppress(OSError):
            os.sched_setaffinity(self.ready()[0], {max(cpus)})
        try:
            return self.ask(*words)
        finally:
            with contextlib.suppress(OSError, IndexError):
                os.sched_setaffinity(self._pids[0], cpus)

    def dismiss(self) -> None:
        for process in self._processes:
            process.input.close()

    def end(self) -> None:
        self.dismiss()
        for process in self._processes:
            process.end()


Crews = Mapping[str, Crew]


@contextlib.contextmanager
def hired(
    variants: Sequence[Variant], worker: Command, copies: int = 1, slow_start: bool = False
) -> Iterator[Crews]:
    """Starts a crew for each variant: in a shuffled order, or with `slow_start` all at once."""
    crews = {}
    try:
        for variant in ORDER.sample(variants, len(variants)):
            crews[variant.name] = Crew(variant, worker, copies, PATIENCE * (4 if slow_start else 1))
            if not slow_start:
                with contextlib.suppress(Failure):  # Each row reports it.
                    crews[variant.name].ready()
        yield crews
    finally:
        for crew in crews.values():
            crew.dismiss()
        for crew in crews.values():
            crew.end()


def take_turns(
    crews: Crews,
    rounds: int,
    burst: Callable[[Crew], list[float]],
    cells: dict[str, Cell] | None = None,
    deadline: float = float("inf"),
) -> dict[str, Cell]:
    """Runs a burst for each crew in each round, in a shuffled order. One may fail alone."""
    cells = {} if cells is None else cells
    names = list(crews)
    for turn in range(rounds):
        if turn > 0 and time.monotonic() > deadline:
            break
        for name in ORDER.sample(names, len(names)):
            cell = cells.setdefault(name, Cell())
            try:
                if not cell.note and (samples := burst(crews[name])):
                    cell.rounds.append(samples)
            except Failure as failure:
                cell.note = f"failed: {failure}"
    return cells
