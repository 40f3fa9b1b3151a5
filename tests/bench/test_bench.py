"""The GPU benchmark's arithmetic, and a short run of it on the simulator. No timing is asserted."""

import json
import shutil
import subprocess
import sys

import pytest
from harness import BUILD, ROOT


def test_figures_and_verdicts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    import table

    times = table.Cell([list(range(1, 100)), [40], [60]])
    assert (times.median(), times.spread(), times.p99(), times.p99(rate=True)) == (50, 0.1, 98, 2)
    slower = table.Cell([[51], [40.8], [61.2]])
    assert table.within_one_percent().judge(slower, times) == (False, "+2.00%")
    assert table.within_one_percent(rate=True).judge(slower, times) == (True, "+2.00%")
    disturbed_once = table.Cell([[70], [40], [60]])
    assert table.within_one_percent().judge(disturbed_once, times)[0] is True
    assert table.times_faster(50).judge(table.Cell([[1]]), times) == (True, "50.00×")
    assert table.times_faster(50, rate=True).judge(table.Cell([[1]]), times)[0] is False
    assert table.adds_under(1).judge(slower, times) == (False, "+1.00")


@pytest.mark.parametrize("rounds", [1, 100])
def test_more_rounds_of_the_same_processes_narrow_no_error(monkeypatch, rounds):
    monkeypatch.syspath_prepend(ROOT / "bench")
    import table

    bare = table.Cell([[100]] * 2 * rounds, restarts=[rounds])
    sliced = table.Cell([[99]] * rounds + [[105]] * rounds, restarts=[rounds])
    assert table.within_one_percent().judge(sliced, bare) == (False, "+2.00% ±3.00%")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_broken_limiter_fails_alone(tmp_path):
    pytest.importorskip("grpc")
    for name in ("bin", "lib", "testbin"):
        (tmp_path / name).symlink_to(BUILD / name)
    files = [tmp_path / "bench/worker", tmp_path / "bench/protos.desc"]
    subprocess.run(["make", "-C", ROOT, f"BUILD={tmp_path}", "NVCC_FLAGS=", *files], check=True)

    rows = "card loans patterns recall start kernels"
    flags = f"--simulate --scale 0.1 --rows {rows} --limiter broken false"
    command = [sys.executable, ROOT / "bench/gpu.py", "--build", tmp_path, *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 1, done.stderr
    *measured, kernels = json.loads((tmp_path / "bench/gpu.json").read_text())["rows"]
    assert kernels["cells"]["bare"]["note"] == "skipped: the simulator runs no kernels"
    assert len(measured) == 41, done.stdout
    for row in measured:
        assert f"| {row['title']} |" in done.stdout
        for name, cell in row["cells"].items():
            assert cell["note"] == ("failed: it ended" if name == "broken" else ""), done.stdout
            assert bool(cell["rounds"]) == (name != "broken")
