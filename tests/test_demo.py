import subprocess

from harness import BUILD, ROOT


def test_the_demo_shows_a_refusal_and_the_status():
    done = subprocess.run(
        [ROOT / "scripts/demo", BUILD], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    assert "alloc second 2048: CUDA_ERROR_OUT_OF_MEMORY" in done.stdout
    assert "check data 42: ok" in done.stdout
    assert [line.split()[1] for line in done.stdout.splitlines() if " GiB  " in line] in (
        ["steady", "greedy"],
        ["greedy", "steady"],
    )
