"""Runs one of workloads.py, and then obeys lines: `fill`, `again` and `soak SECONDS`."""

import json
import os
import sys
import time

import workloads

MIB = 1 << 20


def fill(workload):
    """Allocates until even 2 MiB are refused. Returns the blocks, their size, and the error."""
    blocks, total, size = [], 0, 512 * MIB
    while size >= 2 * MIB:
        if size > 2 * MIB and hasattr(workload, "room") and size > workload.room():
            size //= 4
            continue
        try:
            blocks.append(workload.allocate(size))
            total += size
        except workload.error as error:
            refusal = f"{type(error).__name__}: {error}"
            size //= 4
    return blocks, total, refusal


def fill_with_the_driver():
    """Returns how much a framework with a fixed pool has left for the process's other libraries."""
    import raw_cuda

    raw_cuda.make_context()
    total = 0
    while raw_cuda.alloc(2 * MIB) is not None:
        total += 2 * MIB
    return total


def main():
    workload = workloads.by_name(sys.argv[1])
    result = workload.run()
    workload.release()
    pool = workload.pool_bytes() if hasattr(workload, "pool_bytes") else 0
    report = {"result": result, "version": workload.version(), "pid": os.getpid(), "pool": pool}
    print(json.dumps(report))
    for line in sys.stdin:
        verb, *seconds = line.split()
        blocks = None
        workload.release()
        if verb == "fill":
            blocks, total, refusal = fill(workload)
            report = {"filled": total, "blocks": len(blocks), "error": refusal}
            if pool:
                report["beside"] = fill_with_the_driver()
        elif verb == "again":
            report = {"result": workload.run()}
        else:
            end, rounds = time.monotonic() + float(seconds[0]), 0
            while time.monotonic() < end:
                fill(workload)
                workload.release()
                assert workload.run() == result
                rounds += 1
            report = {"rounds": rounds}
        print(json.dumps(report))


if __name__ == "__main__":
    main()
