"""The GPU benchmark's rows for how soon one process's cached memory can be used elsewhere."""

from __future__ import annotations

import functools
import time
from typing import TYPE_CHECKING

import rpc
import table
from table import Cell
from variants import ARENA, Crew, hired

if TYPE_CHECKING:
    from gpu import Bench

MIB, GIB = 1 << 20, 1 << 30
MALLOC, HANDLES, POOL = range(3)  # The worker's allocators.
SLICE_GIB = 10
# With two contexts in the slice, or one in a slice of 1 GiB, over 8 GiB of this must come back.
CACHED = 8 * GIB + 512 * MIB
CACHES = {
    "`cudaMalloc` blocks of 64 MiB": (MALLOC, 64 * MIB),
    "handles of 2 MiB": (HANDLES, 2 * MIB),
    "handles of 64 MiB": (HANDLES, 64 * MIB),
    "pool memory": (POOL, 64 * MIB),
}


def sibling_takes(allocator: int, crew: Crew) -> list[float]:
    return crew.ask_child("spawn-taker", allocator, CACHED)


def shrink(agent: rpc.Client, _: Crew) -> list[float]:
    slice_id = agent("GetStatus").slices[0].spec.id
    start = time.perf_counter()
    agent("ResizeSlice", slice=slice_id, bytes=GIB)
    taken = time.perf_counter() - start
    agent("ResizeSlice", slice=slice_id, bytes=SLICE_GIB * GIB)
    return [taken * 1000]


def cached_memory(bench: Bench) -> None:
    with bench.agent():
        agent = rpc.agent_client(bench.protos, bench.state)
        takers = {
            "a sibling's `cudaMalloc`": functools.partial(sibling_takes, MALLOC),
            "a sibling's `cuMemCreate`": functools.partial(sibling_takes, HANDLES),
            "a shrink": functools.partial(shrink, agent),
        }
        variants = [each for each in bench.sliced(SLICE_GIB) if each.name == ARENA]
        with hired(variants, bench.worker) as crews:
            for cache, (allocator, size) in CACHES.items():
                for taker, take in takers.items():
                    cell = Cell()
                    for _ in range(bench.rounds(2)):
                        crews[ARENA].ask("take", allocator, size, CACHED)
                        cell.rounds.append(take(crews[ARENA]))
                    title = f"Recall 8 GiB of {cache} for {taker}, ms"
                    bench.table.add(title, {ARENA: cell}, table.under(100), {ARENA: Cell()})
        agent.channel.close()
