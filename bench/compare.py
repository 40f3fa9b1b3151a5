"""compare.py BUILD_DIR PROGRAM: runs a benchmark bare and in a slice, by turns."""

import statistics
import subprocess
import sys

ROUNDS = 7


def measure(command: list[str]) -> dict[str, float]:
    """Returns the microseconds from each of the command's lines, `NAME: NUMBER us`."""
    rows = [line.split(":") for line in subprocess.check_output(command, text=True).splitlines()]
    return {name: float(value.split()[0]) for name, value in rows}


def summary(values: list[float]) -> str:
    return f"{statistics.median(values):8.2f} ({min(values):.2f} to {max(values):.2f})".ljust(32)


def main(build: str, program: str) -> None:
    in_slice = [f"{build}/bin/gpuslice", "run", "--memory", "4Gi", "--", program]
    rounds = [(measure([program]), measure(in_slice)) for _ in range(ROUNDS)]
    print(f"{'median (range), in microseconds':36}{'bare':32}in a slice")
    for name in rounds[0][0]:
        print(f"{name:36}", *(summary([pair[i][name] for pair in rounds]) for i in (0, 1)))


if __name__ == "__main__":
    main(*sys.argv[1:])
