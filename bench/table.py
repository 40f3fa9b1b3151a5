"""Figures, their targets, and the Markdown table and JSON file that they go into."""

from __future__ import annotations

import json
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable


def number(value: float) -> str:
    """Four significant digits, or all those before the point."""
    digits = math.floor(math.log10(abs(value))) + 1 if value else 4
    return f"{value:,.{max(4 - digits, 0)}f}"


@dataclass
class Cell:
    """One variant's samples for one row, by round."""

    rounds: list[list[float]] = field(default_factory=list)
    note: str = ""  # Why it has no figure.
    restarts: list[int] = field(default_factory=list)  # The rounds that a new process began with.

    def __bool__(self) -> bool:
        return bool(self.rounds) and not self.note

    def medians(self) -> list[float]:
        return [statistics.median(each) for each in self.rounds]

    def medians_by_process(self) -> list[list[float]]:
        bounds = [0, *self.restarts, len(self.rounds)]
        medians = self.medians()
        return [medians[first:end] for first, end in zip(bounds, bounds[1:])]

    def median(self) -> float:
        return statistics.median(self.medians())

    def p99(self, rate: bool = False) -> float:
        """The value that only 1% of the samples are worse than."""
        samples = sorted((sample for each in self.rounds for sample in each), reverse=rate)
        return samples[math.ceil(0.99 * len(samples)) - 1]

    def spread(self) -> float:
        """Half the interquartile range of the rounds' medians, as a part of the median."""
        low, middle, high = statistics.quantiles(self.medians(), method="inclusive")
        return (high - low) / 2 / middle if middle else 0

    def text(self, rate: bool) -> str:
        if not self:
            return " ".join(self.note.replace("|", "/").split())[:120]
        text = number(self.median())
        if len(self.rounds) > 1:
            text += f" ±{self.spread():.1%}"
        if sum(map(len, self.rounds)) > 1:
            text += f" ({number(self.p99(rate))})"
        return text


@dataclass
class Target:
    """`judge` gets a cell and the one to compare it with, and returns a verdict and a figure."""

    text: str
    judge: Callable[[Cell, Cell], tuple[bool, str]]
    relative: bool = True


def times_faster(least: float, rate: bool = False) -> Target:
    def judge(cell: Cell, base: Cell) -> tuple[bool, str]:
        ratio = cell.median() / base.median() if rate else base.median() / cell.median()
        return ratio >= least, f"{number(ratio)}×"

    return Target(f"{least:g}× bare", judge)


def at_most_times(most: float, what: str) -> Target:
    def judge(cell: Cell, base: Cell) -> tuple[bool, str]:
        ratio = cell.median() / base.median()
        return ratio <= most, f"{ratio:.2f}×"

    return Target(f"at most {most:g}× {what}", judge)


def within_one_percent(rate: bool = False) -> Target:
    """Compares round with round, since the machine's own speed drifts by more than 1%.

    A process keeps a speed of its own through all its rounds, so the error is between processes.
    """

    def judge(cell: Cell, base: Cell) -> tuple[bool, str]:
        changes = [
            statistics.median(mine / other - 1 for mine, other in zip(*pair))
            for pair in zip(cell.medians_by_process(), base.medians_by_process())
        ]
        change = statistics.mean(changes)
        figure = f"{change:+.2%}"
        if len(changes) > 1:
            figure += f" ±{statistics.stdev(changes) / math.sqrt(len(changes)):.2%}"
        return (-change if rate else change) <= 0.01, figure

    return Target("within 1%", judge)


def adds_under(most: float) -> Target:
    def judge(cell: Cell, base: Cell) -> tuple[bool, str]:
        added = cell.median() - base.median()
        return added < most, f"{added:+.2f}"

    return Target(f"adds under {most:g}", judge)


def under(most: float) -> Target:
    return Target(f"under {most:g}", lambda cell, _: (cell.median() < most, ""), relative=False)


def at_least(least: float) -> Target:
    return Target(f"at least {least:g}", lambda cell, _: (cell.median() >= least, ""), False)


class Table:
    """Prints each row as it comes, and keeps the JSON file current, so a run may be cut short."""

    def __init__(self, columns: Sequence[str], about: Mapping[str, Any], path: Path) -> None:
        self._columns, self._path = columns, path
        self._report = {**about, "rows": []}
        self._last = time.monotonic()
        self.failed = False
        print(", ".join(f"{key}: {value}" for key, value in about.items()))
        print("\nA cell is: median ±spread between rounds (p99).\n")
        self._print(["Measure", *columns, "Target", "Result"])
        self._print(["---"] * (len(columns) + 3))

    def add(
        self,
        title: str,
        cells: Mapping[str, Cell],
        target: Target | None = None,
        against: Mapping[str, Cell] | None = None,
        rate: bool = False,
    ) -> None:
        """`against` has the columns to judge, each with the cell to compare it with."""
        verdicts = {}
        for name, base in (against or {}).items():
            if target and cells.get(name) and (base or not target.relative):
                met, figure = target.judge(cells[name], base)
                verdicts[name] = f"{'met' if met else '**missed**'} {figure}".strip()
        self.failed |= any(cell.note.startswith("failed") for cell in cells.values())
        texts = [cells[name].text(rate) if name in cells else "" for name in self._columns]
        result = "; ".join(f"{name}: {verdict}" for name, verdict in verdicts.items())
        self._print([title, *texts, target.text if target else "", result])

        seconds, self._last = time.monotonic() - self._last, time.monotonic()
        raw = {name: vars(cell) for name, cell in cells.items()}
        row = {"title": title, "seconds": round(seconds, 2), "verdicts": verdicts, "cells": raw}
        self._report["rows"].append(row)
        self._path.write_text(json.dumps(self._report, separators=(",", ":")))

    @staticmethod
    def _print(cells: Sequence[str]) -> None:
        print("|", " | ".join(cells), "|", flush=True)
