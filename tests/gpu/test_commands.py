"""The operator's commands, which look at the driver itself."""

import os
from pathlib import Path

import card
import pytest
from harness import GIB, MIB

pytestmark = pytest.mark.real_gpu


def test_doctor_accepts_the_driver(start_agent):
    agent = start_agent("--only-gpus", "0", keeper=True)
    report = agent.cli("doctor").stdout
    verdicts = [line.split()[:2] for line in report.splitlines()]
    for check in ("driver", "vmm", "agent", "keeper"):
        assert ["ok", check] in verdicts, report


def test_a_drain_lets_go_of_the_card_and_the_driver(start_agent):
    free = card.free_bytes()
    agent = start_agent("--only-gpus", "0", keeper=True, alone=True)
    tenant = agent.tenant("--memory 2Gi")
    assert tenant.do("alloc a 512") == "ok"
    assert card.free_bytes() < GIB
    assert agent.cli("drain", "--no-wait").returncode == 0
    assert tenant.wait() == 0
    assert agent.cli("drain", "--timeout", "60s").returncode == 0

    assert card.free_bytes() > free - 8 * MIB
    for daemon in (agent.daemon, agent.keeper):
        proc = Path(f"/proc/{daemon.process.pid}")
        held = [os.path.realpath(fd) for fd in (proc / "fd").iterdir()]
        assert not [path for path in held if path.startswith("/dev/nvidia")]
        assert "libcuda" not in (proc / "maps").read_text()

    assert agent.cli("undrain", "--timeout", "60s").returncode == 0
    assert agent.tenant("--memory 2Gi").do("alloc a 512") == "ok"
