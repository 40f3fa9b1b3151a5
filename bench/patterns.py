"""The GPU benchmark's rows for the ways in which real programs allocate."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.util
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import table
from processes import Command, Failure
from table import Cell, Target
from variants import ARENA, BARE, DRIVER, Crew, Variant, hired, take_turns

if TYPE_CHECKING:
    from gpu import Bench

MIB, GIB = 1 << 20, 1 << 30


@dataclasses.dataclass
class Pattern:
    """A command of the worker's, and the most that it may take as a multiple of the bare time."""

    title: str
    words: tuple[object, ...]
    target: float
    first_target: Target | None = None  # If set, a process's first round has a row of its own.
    rounds: int = 2  # After the first.
    copies: int = 1


def times(most: float) -> Target:
    return table.at_most_times(most, "bare")


def pages(size: int, text: str, count: int, first_target: Target | None = None) -> Pattern:
    title = f"Create, map, unmap and release {count} pages of {text}"
    return Pattern(title, ("pages", size, count), 1, first_target=first_target or times(3))


ON_A_HELD_CARD = [
    pages(2 * MIB, "2 MiB", 512),
    pages(20 * MIB, "20 MiB", 200),
    pages(GIB, "1 GiB", 4, table.adds_under(10_000)),
    Pattern(
        "Six processes or slices map 2 MiB pages",
        ("pages", 2 * MIB, 256),
        1.5,
        times(1.5),
        copies=6,
    ),
    Pattern("`cudaMallocAsync` 1 MiB, a kernel, free, synchronise", ("async", MIB, 0.03), 1),
    Pattern("The same with 256 MiB", ("async", 256 * MIB, 0.03), 1),
    Pattern("A pair from a pool that keeps its memory", ("pool", 0.02), 1.25),
    Pattern("`cudaMemGetInfo`", ("mem-info", 0.02), 1.25),
    Pattern("Replace one of 200 blocks of up to 64 MiB", ("random-blocks", 200, 64 * MIB), 0.5),
    Pattern("Replace one of 12 blocks of up to 1 GiB", ("random-blocks", 12, GIB), 0.5),
    Pattern("Grow a buffer by 2 MiB at a time, to 800 MiB", ("grow", 800 * MIB), 0.5, rounds=0),
    Pattern("1,000 first allocations of 6 MiB", ("first", 1000, 6 * MIB), 1, rounds=0),
]
# Managed memory can hang a GPU that has nothing free.
MANAGED = Pattern("A managed pair of 1 MiB", ("managed", MIB, 0.02), 2)
SLICE_GIB = 12


def by_turns(bench: Bench, gib: int, measure: Callable[[Variant], None], *flags: str) -> None:
    """Nothing else can allocate on a held card, so the others go before and after the slices."""
    for variant in bench.unsliced():
        measure(variant)
    with bench.agent(*flags):
        for variant in bench.sliced(gib):
            measure(variant)
    for variant in bench.unsliced():
        measure(variant)


def measure_pattern(bench: Bench, pattern: Pattern, *agent_flags: str) -> None:
    first: dict[str, Cell] = {}
    later: dict[str, Cell] = {}

    def once(crew: Crew) -> list[float]:
        return crew.ask(*pattern.words)

    def measure(seed: int, variant: Variant) -> None:
        with hired([variant], bench.worker, pattern.copies) as crews:
            for cells in (first, later):
                take_turns(crews, 1, lambda crew: crew.ask("seed", seed), cells)
            take_turns(crews, 1, once, first)
            take_turns(crews, pattern.rounds, once, later)

    for seed in range(bench.rounds(2)):
        by_turns(bench, SLICE_GIB, functools.partial(measure, seed), *agent_flags)
    add_row(
        bench, f"{pattern.title}, µs", later if pattern.rounds else first, times(pattern.target)
    )
    if pattern.first_target:
        add_row(bench, "The same in a new process, µs", first, pattern.first_target)


def add_row(bench: Bench, title: str, cells: Mapping[str, Cell], target: Target) -> None:
    against = dict.fromkeys((ARENA, DRIVER), cells[BARE])
    bench.table.add(title, cells, target, against)


def allocation_patterns(bench: Bench) -> None:
    for pattern in ON_A_HELD_CARD:
        measure_pattern(bench, pattern)
    measure_pattern(bench, MANAGED, "--on-demand")


PYTORCH_ALLOCATORS = {
    "its default allocator": "",
    "`expandable_segments`": "expandable_segments:True",
    "`cudaMallocAsync`": "backend:cudaMallocAsync",
}


def measure_training(bench: Bench) -> dict[str, dict[str, Cell]]:
    rows: dict[str, dict[str, Cell]] = {name: {} for name in PYTORCH_ALLOCATORS}
    worker: Command = [sys.executable, Path(__file__).with_name("torch_worker.py")]

    def measure(variant: Variant) -> None:
        each = [
            Variant(name, variant.prefix, {**variant.env, "PYTORCH_CUDA_ALLOC_CONF": setting})
            for name, setting in PYTORCH_ALLOCATORS.items()
        ]
        # They start at once, which saves time, and then run one at a time.
        with hired(each, worker, slow_start=True) as crews:
            for crew in crews.values():
                with contextlib.suppress(Failure):  # Its row reports it.
                    crew.ready()
            for name, crew in crews.items():
                alone = {variant.name: crew}
                bench.turns(alone, 8, lambda crew: crew.ask("varying-lengths", 0), rows[name])

    by_turns(bench, 24, measure)
    return rows


def training_with_empty_cache(bench: Bench) -> None:
    if bench.simulate:
        return bench.note("PyTorch", "skipped: the simulator runs no kernels")
    if importlib.util.find_spec("torch") is None:
        return bench.note("PyTorch", f"skipped: {sys.executable} has no PyTorch")
    for name, cells in measure_training(bench).items():
        title = f"Three PyTorch steps of varying length with `empty_cache()`, {name}, ms"
        add_row(bench, title, cells, times(1.01))
