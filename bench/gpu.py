"""Measures the bare driver, gpuslice and other limiters on GPU 0. See docs/performance.md."""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import importlib.util
import math
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

import compute
import patterns
import recall
import rpc
import table
from processes import Command, Failure, start_agent, start_keeper
from table import Cell, Table, Target
from variants import ARENA, BARE, CONTROL, DRIVER, Crew, Crews, Variant, hired, take_turns

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SIMULATED = "1x80Gi"
HEADROOM = 384 * MIB  # What the agent leaves free by default.


def size_text(size: int) -> str:
    unit, name = next(
        pair for pair in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")) if size >= pair[0]
    )
    return f"{size // unit} {name}"


@dataclass
class Work:
    """A row in which a slice should be as fast as the bare GPU."""

    title: str
    verb: str
    rounds: int  # In each set of processes.
    seconds: float  # Of each burst, which has at least one sample.
    rate: bool = False
    gated: bool = False  # As beside an idle neighbour.


class Card:
    """GPU 0, through NVML. Having it open also keeps the driver from unloading between rows."""

    def __init__(self, library: str) -> None:
        self._nvml, self._device = ctypes.CDLL(library), ctypes.c_void_p()
        self._call("nvmlInit_v2")
        self._call("nvmlDeviceGetHandleByIndex_v2", 0, ctypes.byref(self._device))
        self.name = self._text("nvmlDeviceGetName", self._device)
        self.driver = self._text("nvmlSystemGetDriverVersion")

    def _call(self, function: str, *arguments: Any) -> None:
        if result := getattr(self._nvml, function)(*arguments):
            raise Failure(f"{function} gave error {result}")

    def _text(self, function: str, *arguments: Any) -> str:
        text = ctypes.create_string_buffer(96)
        self._call(function, *arguments, text, len(text))
        return text.value.decode()

    def free_bytes(self) -> int:
        total_free_used = (ctypes.c_uint64 * 3)()
        self._call("nvmlDeviceGetMemoryInfo", self._device, total_free_used)
        return int(total_free_used[1])


class Bench:
    """Each method named in GROUPS measures some rows, with workers of its own."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.build: Path = options.build.resolve()
        self.scratch, self.simulate = scratch, options.simulate
        self.scale: float = options.scale
        self.deadline = time.monotonic() + options.seconds
        self.limiters = [Variant(name, shlex.split(prefix)) for name, prefix in options.limiter]
        self.protos = rpc.Protos(self.build)
        self.worker: Command = [self.build / "bench/worker"]
        self.bare_env: dict[str, str] = {}
        nvml = "libnvidia-ml.so.1"
        if self.simulate:
            sim, libraries = scratch / "sim", self.build / "lib/gpuslice/sim"
            control = self.build / "testbin/sim-control"
            subprocess.run([control, sim, "install", SIMULATED, libraries], check=True)
            self.worker = [*self.worker, "--driver-api"]
            self.bare_env, nvml = {"LD_LIBRARY_PATH": str(sim)}, str(sim / nvml)
        self.card = Card(nvml)
        self.state = scratch  # The running agent's.
        about = {
            "GPU": self.card.name + (" (simulated)" if self.simulate else ""),
            "driver": self.card.driver,
            "CPUs": len(os.sched_getaffinity(0)),
            "scale": self.scale,
        }
        columns = [BARE, CONTROL, ARENA, DRIVER, *(each.name for each in self.limiters)]
        self.table = Table(columns, about, options.json or self.build / "bench/gpu.json")

    @contextlib.contextmanager
    def agent(self, *flags: str) -> Iterator[float]:
        """Runs an agent and its keeper, and gives the seconds that the agent took to start."""
        self.state = Path(tempfile.mkdtemp(dir=self.scratch))
        flags += ("--simulate", SIMULATED) if self.simulate else ("--only-gpus", "0")
        with start_keeper(self.build, self.state):
            agent, seconds = start_agent(self.build, self.state, *flags)
            with agent:
                yield seconds

    def unsliced(self, control: bool = False) -> list[Variant]:
        """`control` adds a second bare process, which shows how far processes differ anyway."""
        bare = [Variant(name) for name in ([BARE, CONTROL] if control else [BARE])]
        return [Variant(each.name, each.prefix, self.bare_env) for each in bare + self.limiters]

    def sliced(self, gib: int) -> list[Variant]:
        run: Command = [self.build / "bin/gpuslice", "run", "--state-dir", self.state]
        return [
            Variant(name, [*run, "--memory", f"{gib}Gi", "--allocator", name, "--"])
            for name in (ARENA, DRIVER)
        ]

    @contextlib.contextmanager
    def everyone(
        self,
        gib: int,
        control: bool = False,
        copies: int = 1,
        worker: Command = (),
        gated: bool = False,
    ) -> Iterator[Crews]:
        """All variants side by side, which takes an agent that leaves unsold memory free.

        Unless they are `gated`, the slices queue their work as one that is alone does.
        """
        with self.agent("--on-demand", *([] if gated else ["--no-fair-compute"])):
            variants = self.unsliced(control) + self.sliced(gib)
            with hired(variants, worker or self.worker, copies, bool(worker)) as crews:
                yield crews

    def rounds(self, count: int) -> int:
        return max(math.ceil(count * self.scale), 1)

    def turns(
        self,
        crews: Crews,
        rounds: int,
        burst: Callable[[Crew], list[float]],
        cells: dict[str, Cell] | None = None,
    ) -> dict[str, Cell]:
        return take_turns(crews, self.rounds(rounds), burst, cells, self.deadline)

    def compare(
        self, title: str, cells: dict[str, Cell], target: Target, rate: bool = False
    ) -> None:
        against = dict.fromkeys((CONTROL, ARENA, DRIVER), cells.get(BARE, Cell()))
        self.table.add(title, cells, target, against, rate)

    def note(self, title: str, text: str) -> None:
        self.table.add(title, {BARE: Cell(note=text)})

    def malloc(self) -> None:
        with self.everyone(4) as crews:
            for size in (4 * KIB, 2 * MIB, 64 * MIB, GIB):
                self._pairs(crews, size)
            for size in (4 * KIB, 2 * MIB):
                self._rate(crews, "8 threads", 8, size)
            syncs = self.turns(crews, 5, lambda crew: self._per_second(crew, "sync-rate", 8))
            title = "Idle `cudaDeviceSynchronize` from 8 threads, 1000/s"
            self.table.add(title, syncs, rate=True)
            few = self._live(crews, 1000)
            self.table.add("Replacing one of 1,000 live 4 KiB allocations, µs", few)
            many = self._live(crews, 100_000)
            target = table.at_most_times(2, "the last")
            self.table.add("The same, of 100,000, µs", many, target, {ARENA: few[ARENA]})

    def _pairs(self, crews: Crews, size: int) -> None:
        cells = self.turns(crews, 30, lambda crew: crew.ask_pinned("pairs", size, 0.005))
        title = f"Warm `cudaMalloc` + `cudaFree`, {size_text(size)}, µs"
        self.compare(title, cells, table.times_faster(75))

    @staticmethod
    def _per_second(crew: Crew, *words: object) -> list[float]:
        crew.ready()
        return [sum(crew.ask(*words, time.monotonic() + 0.02, 0.04)) / 1000]

    def _rate(self, crews: Crews, who: str, threads: int, size: int) -> None:
        cells = self.turns(
            crews, 5, lambda crew: self._per_second(crew, "pair-rate", threads, size)
        )
        title = f"The same from {who}, {size_text(size)}, 1000 pairs/s"
        self.compare(title, cells, table.times_faster(50, rate=True), rate=True)

    def _live(self, crews: Crews, count: int) -> dict[str, Cell]:
        cells = take_turns(crews, 1, lambda crew: crew.ask("hold", count, 3))
        return self.turns(crews, 9, lambda crew: crew.ask_pinned("replace", 0.01), cells)

    def slices(self) -> None:
        with self.everyone(1, copies=8) as crews:
            self._rate(crews, "8 slices or processes", 1, 2 * MIB)

    def start(self) -> None:
        with self.everyone(4) as crews:
            both = self.turns(crews, 7, lambda crew: crew.ask_child("spawn"))
        context, first = (
            {
                name: Cell([[each[i]] for each in cell.rounds], cell.note)
                for name, cell in both.items()
            }
            for i in (0, 1)
        )
        self.compare("Process start to first context, ms", context, table.adds_under(15))
        self.compare("First `cudaMalloc` of 1 GiB, ms", first, table.under(1))

    def _as_fast(self, rows: Sequence[Work], gib: int, lives: int, worker: Command = ()) -> None:
        """Repeats the rows in `lives` sets of processes, since each has a speed of its own."""
        results: list[dict[str, Cell]] = [{} for _ in rows]
        for life in range(self.rounds(lives)):
            if life > 0 and time.monotonic() > self.deadline:
                break
            with self.everyone(gib, control=True, worker=worker, gated=rows[0].gated) as crews:
                for work, cells in zip(rows, results):
                    self._work(crews, work, cells)
        for work, cells in zip(rows, results):
            self.compare(work.title, cells, table.within_one_percent(work.rate), work.rate)

    def _work(self, crews: Crews, work: Work, cells: dict[str, Cell]) -> None:
        def begin(crew: Crew) -> list[float]:
            crew.send(work.verb, 0)
            return []

        for cell in cells.values():
            cell.restarts.append(len(cell.rounds))
        # They all warm up at once.
        take_turns(crews, 1, begin, cells)
        take_turns(crews, 1, lambda crew: crew.receive()[:0], cells)
        take_turns(crews, work.rounds, lambda crew: crew.ask_pinned(work.verb, work.seconds), cells)

    def kernels(self) -> None:
        if self.simulate:
            return self.note("Launch, copy and gather", "skipped: the simulator runs no kernels")
        rows = [
            Work("Kernel launch, µs", "launches", 50, 0.002),
            Work("Device copy of 4 GiB, GB/s", "copies", 2, 0.015, rate=True),
            Work("The same, queued behind another, GB/s", "queued-copies", 1, 0.015, rate=True),
            Work("Random gather of 2²⁶ words in 4 GiB, ms", "gathers", 1, 0.015),
        ]
        self._as_fast(rows, gib=10, lives=12)
        gated = Work("Kernel launch beside an idle slice, µs", "launches", 50, 0.002, gated=True)
        self._as_fast([gated], gib=2, lives=4)

    def torch(self) -> None:
        if self.simulate:
            return self.note("PyTorch", "skipped: the simulator runs no kernels")
        if importlib.util.find_spec("torch") is None:
            return self.note("PyTorch", f"skipped: {sys.executable} has no PyTorch")
        worker: Command = [sys.executable, Path(__file__).with_name("torch_worker.py")]
        rows = [
            Work("ResNet-50 training step, batch 128, ms", "resnet", 5, 0),
            Work("Transformer decode step, eager, ms", "decode", 50, 0.008),
            Work("The same as a CUDA graph, ms", "decode-graph", 3, 0.02),
        ]
        self._as_fast(rows, gib=16, lives=4, worker=worker)

    def loans(self) -> None:
        largest = min(60, self.card.free_bytes() // GIB - 6)
        cells: dict[int, dict[str, Cell]] = {2 * MIB: {}, 128 * MIB: {}, GIB: {}, largest * GIB: {}}

        def measure(variants: list[Variant], halves: int) -> None:
            with hired(variants, self.worker) as crews:
                for size, row in cells.items():
                    # Large ones go one at a time, or each would wait for another's to be scrubbed.
                    for name, crew in crews.items():
                        rounds = halves * (1 if size > GIB else 3)
                        self._loans({name: crew}, rounds, size, row)

        # Nothing else can allocate on a held card, so the others go before and after.
        measure(self.unsliced(), 1)
        for name in (ARENA, DRIVER):
            with self.agent():
                measure([each for each in self.sliced(largest + 1) if each.name == name], 2)
        measure(self.unsliced(), 1)
        for size, row in cells.items():
            title = f"`cuMemCreate` + `cuMemRelease`, {size_text(size)}, ms"
            self.compare(title, row, table.adds_under(0.3 + size / GIB))
        with hired([Variant(BARE, env=self.bare_env)], self.worker) as crews:
            full = take_turns(crews, 1, lambda crew: crew.ask("leave", GIB + HEADROOM))
            self._loans(crews, 6, GIB, full)
        self.table.add("The same, 1 GiB, with the rest of the card taken, ms", full)

    def _loans(self, crews: Crews, rounds: int, size: int, row: dict[str, Cell]) -> None:
        self.turns(
            crews, rounds, lambda crew: [us / 1000 for us in crew.ask("loans", size, 0.02)], row
        )

    def card_rows(self) -> None:
        def add(title: str, cell: Cell, target: Target | None = None) -> None:
            self.table.add(title, {ARENA: cell}, target, {ARENA: Cell()})

        idle, holding, offered, made, grown = (Cell() for _ in range(5))
        for _ in range(self.rounds(3)):
            with self.agent("--on-demand") as seconds:
                idle.rounds.append([seconds * 1000])
            free = self.card.free_bytes()
            with self.agent() as seconds:
                holding.rounds.append([seconds * 1000])
                agent = rpc.agent_client(self.protos, self.state)
                capacity = agent("GetStatus").gpus[0].capacity_bytes
                offered.rounds.append([100 * (capacity // GIB * GIB) / free])
                ids = [f"bench-slice-{i}" for i in range(min(capacity // (16 * GIB), 4))]
                made.rounds.append([timed(agent, "CreateSlice", id=i, bytes=10 * GIB) for i in ids])
                sizes = [(i, gib * GIB) for i in ids for gib in range(11, 16)]
                grown.rounds.append(
                    [timed(agent, "ResizeSlice", slice=i, bytes=size) for i, size in sizes]
                )
                agent.channel.close()
        add("Grow a slice by 1 GiB, ms", grown, table.under(1))
        add("Make a 10 GiB slice, ms", made, table.under(50))
        add("Start the agent and take the whole card, ms", holding, table.under(500))
        add("Start it with `--on-demand`, ms", idle)
        add("Free memory that is offered, in whole GiB, %", offered, table.at_least(98))


def timed(client: rpc.Client, method: str, **fields: Any) -> float:
    start = time.perf_counter()
    client(method, **fields)
    return (time.perf_counter() - start) * 1000


GROUPS: dict[str, Callable[[Bench], None]] = {
    "malloc": Bench.malloc,
    "kernels": Bench.kernels,
    "card": Bench.card_rows,
    "loans": Bench.loans,
    "patterns": patterns.allocation_patterns,
    "recall": recall.cached_memory,
    "start": Bench.start,
    "torch": Bench.torch,
    "torch-patterns": patterns.training_with_empty_cache,
    "slices": Bench.slices,
    **compute.GROUPS,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, default=Path("build"), metavar="DIR")
    add("--rows", nargs="+", choices=GROUPS, default=list(GROUPS), help="in this order")
    add("--scale", type=float, default=1, help="multiplies the number of rounds")
    add("--seconds", type=float, default=math.inf, help="start no round or group after this")
    add(
        "--limiter",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "PREFIX"),
        help="also measure under this command prefix, which must allow 64 GiB",
    )
    add("--json", type=Path, metavar="FILE", help="for all samples; BUILD/bench/gpu.json")
    add("--simulate", action="store_true", help="try the benchmark itself, without a GPU")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # So that CUDA's GPU 0 is NVML's.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Leave no agent holding the card.
    with tempfile.TemporaryDirectory(prefix="gpuslice-bench-") as scratch:
        try:
            bench = Bench(options, Path(scratch))
        except (Failure, OSError) as error:
            sys.exit(f"bench: cannot start: {error}")
        for name in options.rows:
            if time.monotonic() > bench.deadline:
                bench.note(name, "skipped: out of time")
                continue
            try:
                GROUPS[name](bench)
            except Exception as error:  # The other groups are still worth having.
                bench.note(name, f"failed: {error!r}")
    return 1 if bench.table.failed else 0


if __name__ == "__main__":
    sys.exit(main())
