"""The suites that CI runs on the simulated driver, on the real one."""

import subprocess

import pytest
from harness import BUILD

pytestmark = pytest.mark.real_gpu


def test_conformance():
    subprocess.run([BUILD / "testbin/conformance_test", "--real", "--gtest_brief=1"], check=True)


@pytest.mark.parametrize("allocator", ["arena", "driver"])
def test_shim(start_agent, allocator):
    agent = start_agent("--only-gpus", "0")
    suite = (BUILD / "testbin/shim_test", "--gtest_brief=1")
    done = agent.cli("run", "--memory", "4Gi", "--allocator", allocator, "--", *suite)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
