"""The suites that CI runs on the simulated driver, on the real one."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD

pytestmark = pytest.mark.real_gpu


def test_conformance():
    subprocess.run([BUILD / "testbin/conformance_test", "--real", "--gtest_brief=1"], check=True)


def cases_of(suite):
    for line in subprocess.check_output([suite, "--gtest_list_tests"], text=True).splitlines():
        if not line.startswith(" "):
            group = line.split()[0]
        else:
            yield group + line.split()[0]


@pytest.mark.parametrize("allocator", ["arena", "driver"])
@pytest.mark.parametrize("managed", [False, True], ids=["held", "managed"])
def test_shim(start_agent, allocator, managed):
    """Each case has a slice of its own, beside other cases."""
    # Managed memory is only tried while most of the card is free.
    agent = start_agent("--only-gpus", "0", *["--on-demand"] * managed, keeper=True)
    suite = BUILD / "testbin/shim_test"

    def run(case):
        command = ("timeout", "-s", "KILL", "240", suite, f"--gtest_filter={case}")
        return case, agent.cli("run", "--memory", "4Gi", "--allocator", allocator, "--", *command)

    cases = [case for case in cases_of(suite) if ("Managed" in case) == managed]
    with ThreadPoolExecutor(6) as pool:
        results = dict(pool.map(run, cases))
    failed = [case for case, done in results.items() if done.returncode != 0]
    for case in failed:
        print(f"{case} ended with {results[case].returncode}:")
        print(results[case].stdout, results[case].stderr)
    passed = sum("[       OK ]" in done.stdout for done in results.values())
    print(f"\n{allocator}: {passed} cases passed, {len(results) - passed - len(failed)} skipped")
    assert passed and not failed
