"""The GPU benchmark's rows for programs that compete for the GPU's time."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Callable

import rpc
import table
from processes import Command, Failure, Process
from table import Cell, Target
from variants import ARENA, Crew, Variant

if TYPE_CHECKING:
    from gpu import Bench

MPS_CONTROL = "nvidia-cuda-mps-control"
SHORT, LONG = 100, 1200  # A hog's kernels, in microseconds.
BATCH = 4
Figures = Iterator[tuple[str, float, "Target | None"]]


@dataclass
class Sharing:
    """One way to share the GPU, in which tenants are started."""

    bench: Bench
    variant: Variant
    flags: Command = ()
    worker: Command = ()

    @property
    def seconds(self) -> float:
        return max(4 * self.bench.scale, 0.5)

    @contextlib.contextmanager
    def tenants(self, *wishes: tuple[int, int, str]) -> Iterator[list[Crew]]:
        """Each wish is GiB, a percentage for those that take a limit, and flags for a slice."""
        crews = [self._hire(*wish) for wish in wishes]
        try:
            for crew in crews:
                crew.ready()
            yield crews
        finally:
            for crew in crews:
                crew.dismiss()
            for crew in crews:
                crew.end()

    def _hire(self, gib: int, percent: int, flags: str) -> Crew:
        prefix, env = self.variant.prefix, dict(self.variant.env)
        if self.variant.name == ARENA:
            prefix = [self.bench.build / "bin/gpuslice", "run", "--state-dir", self.bench.state]
            prefix += ["--memory", f"{gib}Gi", *self.flags, *flags.split(), "--"]
        else:  # As HAMi sets up a container.
            env["CUDA_DEVICE_SM_LIMIT"] = str(percent)
            env["GPU_CORE_UTILIZATION_POLICY"] = "force"
            region = Path(tempfile.mkdtemp(dir=self.bench.scratch)) / "region"
            env["CUDA_DEVICE_MEMORY_SHARED_CACHE"] = str(region)
        return Crew(Variant(self.variant.name, prefix, env), self.worker, patience=60)

    def alone(self, percent: int = 100, flags: str = "") -> float:
        with self.tenants((10, percent, flags)) as (hog,):
            return hog.ask("hog", time.monotonic() + 0.3, self.seconds, LONG, BATCH, 0)[0]


def between(low: float, high: float) -> Target:
    return Target(f"{low:g} to {high:g}", lambda cell, _: (low <= cell.median() <= high, ""), False)


def gpu_seconds(bench: Bench) -> list[float]:
    agent = rpc.agent_client(bench.protos, bench.state)
    slices = sorted(agent("GetStatus").slices, key=lambda each: -each.bytes)
    agent.channel.close()
    return [each.gpu_seconds for each in slices]


def shares(way: Sharing) -> Figures:
    alone = way.alone()
    limited = way.alone(30, "--compute-limit 30%")
    yield "A hog with a limit of 30%, % of its own rate", 100 * limited / alone, between(28, 32)
    with way.tenants((30, 75, ""), (10, 25, "")) as (large, small):
        for case, lead, verb, words in (
            ("one process", 0.3, "hog", (BATCH, 0)),
            ("graphs", 0.3, "hog", (BATCH, 1)),
            ("three processes", 3, "spawn-hogs", (3,)),
        ):
            start = time.monotonic() + lead
            large.send("hog", start, way.seconds, LONG, BATCH, 0)
            small.send(verb, start, way.seconds, LONG, *words)
            mine = large.receive()
            answers = [small.receive() for _ in range(1 if verb == "hog" else 4)]
            total = mine[0] + sum(each[0] for each in answers if each)
            title = f"A 30 GiB hog beside 10 GiB with {case}, % of the work"
            # Under MPS both can run at once, so a share is only the least that one gets.
            yield title, 100 * mine[0] / total, None if way.flags else between(73, 77)
            yield f"Both, with {case}, % of one alone", 100 * total / alone, table.at_least(95)
            if case == "one process" and way.variant.name == ARENA and not way.flags:
                counted = gpu_seconds(way.bench)
                for gib, ours, own in zip((30, 10), counted, (mine[1], answers[0][1])):
                    title = f"GPU seconds of the {gib} GiB hog, % of what its events measure"
                    yield title, 100 * ours / own, between(95, 105)


# Streams, kernels for each in turn, and the milliseconds of a graph. The GPU has 8 queues.
STREAMS = {
    "32 streams": (32, 1, 0),
    "16 streams in bursts of 10": (16, 10, 0),
    "a graph of 30 ms beside short kernels": (1, 25, 30),
}


def many_streams(way: Sharing) -> Figures:
    def rate(crew: Crew, shape: tuple[int, int, int], hog: Crew | None = None) -> float:
        start = time.monotonic() + 0.3
        if hog:  # It must outlast the last round.
            hog.send("hog", start, way.seconds + 0.5, LONG, BATCH, 0)
        rounds = crew.ask("rounds", start, way.seconds, *shape)[0]
        if hog:
            hog.receive()
        return rounds

    with way.tenants((10, 100, "")) as (crew,):
        alone = {case: rate(crew, shape) for case, shape in STREAMS.items()}
    with way.tenants((10, 30, "--compute-limit 30%")) as (crew,):
        for case, shape in STREAMS.items():
            title = f"A limit of 30% on {case}, % of its own rate"
            yield title, 100 * rate(crew, shape) / alone[case], between(28, 32)
    with way.tenants((30, 75, ""), (10, 25, "")) as (large, small):
        for case, shape in STREAMS.items():
            title = f"10 GiB with {case} beside a 30 GiB hog, % of its own rate"
            yield title, 100 * rate(small, shape, large) / alone[case], between(22, 27)


def p99(samples: list[float]) -> float:
    return Cell([samples]).p99()


def latency(way: Sharing) -> Figures:
    with way.tenants((20, 100, "--compute-priority high")) as (server,):
        alone = p99(server.ask("serve", time.monotonic() + 0.1, way.seconds))
        yield "A server's p99 alone, ms", alone, None
        with way.tenants(*[(5, 100, "")] * 4) as hogs:
            for count, kernel, most in ((1, SHORT, 1.15), (1, LONG, 1.5), (4, LONG, 2)):
                start = time.monotonic() + 0.3
                for hog in hogs[:count]:
                    hog.send("hog", start, way.seconds, kernel, BATCH, 0)
                beside = p99(server.ask("serve", start, way.seconds))
                rate = sum(hog.receive()[0] for hog in hogs[:count])
                who = f"{count} hog{'s' * (count > 1)} of {kernel / 1000} ms kernels"
                yield f"Its p99 beside {who}, times that", beside / alone, table.under(most)
                yield f"Kernels a second of {who} meanwhile", rate, None


def decoder_beside_training(way: Sharing) -> Figures:
    with way.tenants((20, 100, "--compute-priority high"), (20, 100, "")) as (server, trainer):
        serve = ("decode-graph", way.seconds, 0.01)
        trainer.send("resnet", 0)
        server.ask("decode-graph", 0)
        trainer.receive()
        alone = p99(server.ask(*serve))
        step = statistics.mean(trainer.ask("resnet", way.seconds / 2))
        trainer.send("resnet", way.seconds)
        beside = p99(server.ask(*serve))
        yield "A PyTorch decoder's p99 beside ResNet-50, times its own", beside / alone, None
        slowed = statistics.mean(trainer.receive())
        yield "The trainer's throughput meanwhile, % of its own", 100 * step / slowed, None


def small_decoders(way: Sharing) -> Figures:
    with way.tenants(*[(4, 100, "")] * 6) as decoders:
        for seconds in (0, way.seconds):
            for decoder in decoders:
                decoder.send("small-decoder", seconds)
            steps = sum(len(decoder.receive()) for decoder in decoders)
        yield "Six small decoders, steps a second in all", steps / way.seconds, None


@contextlib.contextmanager
def plain_mps(bench: Bench, variant: Variant) -> Iterator[Variant]:
    pipes = tempfile.mkdtemp(dir=bench.scratch)
    env = {"CUDA_MPS_PIPE_DIRECTORY": pipes, "CUDA_MPS_LOG_DIRECTORY": pipes}
    with Process([MPS_CONTROL, "-f"], env) as control:
        control.wait_until(Path(pipes, "control").exists, "MPS")
        yield Variant(variant.name, env=env)


@contextlib.contextmanager
def set_up(bench: Bench, variant: Variant, mps: bool, worker: Command) -> Iterator[Sharing]:
    with contextlib.ExitStack() as stack:
        if variant.name == ARENA:
            stack.enter_context(bench.agent())
        if mps and variant.name == ARENA:
            command: Command = [bench.build / "bin/gpuslice-mps", "--state-dir", bench.state]
            daemon = stack.enter_context(Process(command))
            daemon.wait_until(lambda: " serves " in daemon.log(), "gpuslice-mps")
        elif mps:
            variant = stack.enter_context(plain_mps(bench, variant))
        yield Sharing(bench, variant, ["--concurrent"] if mps else [], worker)


def measure(
    scenes: list[Callable[[Sharing], Figures]], bench: Bench, mps: bool, torch: bool = False
) -> None:
    """Under `mps`, the bare column is plain MPS, and the slices are concurrent."""
    suffix = " (MPS)" if mps else ""
    name = f"Sharing compute{' in PyTorch' * torch}{suffix}"
    if bench.simulate:
        return bench.note(name, "skipped: the simulator runs no kernels")
    if mps and not shutil.which(MPS_CONTROL):
        return bench.note(name, f"skipped: there is no {MPS_CONTROL}")
    if torch and importlib.util.find_spec("torch") is None:
        return bench.note(name, f"skipped: {sys.executable} has no PyTorch")
    worker: Command = (
        [sys.executable, Path(__file__).with_name("torch_worker.py")] if torch else bench.worker
    )
    rows: dict[str, dict[str, Cell]] = defaultdict(dict)
    targets = {}
    for variant in [Variant(ARENA), *bench.unsliced()[: 1 if mps else None]]:
        with set_up(bench, variant, mps, worker) as way:
            for scene in scenes:
                try:
                    for title, figure, targets[title] in scene(way):
                        rows[title][variant.name] = Cell([[figure]])
                except Failure as failure:
                    rows[scene.__name__][variant.name] = Cell(note=f"failed: {failure}")
    for title, cells in rows.items():
        bench.table.add(title + suffix, cells, targets.get(title), {ARENA: Cell()})


GROUPS: dict[str, Callable[[Bench], None]] = {
    "compute": functools.partial(measure, [shares, latency], mps=False),
    "compute-streams": functools.partial(measure, [many_streams], mps=False),
    "compute-mps": functools.partial(measure, [shares, latency], mps=True),
    "compute-torch": functools.partial(
        measure, [decoder_beside_training, small_decoders], mps=False, torch=True
    ),
    "compute-torch-mps": functools.partial(measure, [small_decoders], mps=True, torch=True),
}
