"""Unmodified PyTorch in pods on a real GPU, through a kubelet, the plugin and CDI.

tests/cluster/test_standalone.py runs the same node on the simulated driver.
"""

import json
import os
import sys

import pytest
from harness import GIB, ROOT, eventually
from kube_sandbox import run
from standalone_node import standalone_node

pytestmark = [
    pytest.mark.real_gpu,
    pytest.mark.skipif(os.geteuid() != 0, reason="a kubelet needs root"),
]

TRAIN = (sys.executable, ROOT / "tests/gpu/programs/train.py")


@pytest.fixture(scope="module")
def bare_loss():
    return json.loads(run(*TRAIN).splitlines()[-1])["first_loss"]


@pytest.fixture(scope="module")
def node(bare_loss):
    """Comes after the run without gpuslice, since the agent takes the whole card."""
    with standalone_node() as node:
        yield node


def report(node, name):
    node.await_start(name)
    return json.loads(node.result(name, seconds=240)[-1])


def test_two_pods_train_in_their_slices(node, bare_loss):
    with node.logs_on_failure():
        node.start("greedy", 10, *TRAIN, "--exceed")
        node.start("neighbour", 10, *TRAIN)
        greedy, neighbour = report(node, "greedy"), report(node, "neighbour")
        for pod in (greedy, neighbour):
            assert pod["total_bytes"] == 10 * GIB
            assert pod["first_loss"] == pytest.approx(bare_loss, rel=1e-5)
        assert greedy["out_of_memory"]
        assert greedy["trained_after"]
        eventually(lambda: not node.slices(), "the finished pods' slices to end")


def test_nvidia_smi_shows_the_slice(node):
    with node.logs_on_failure():
        node.start("smi", 10, "nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader")
        assert node.result("smi") == ["10240 MiB"]


def test_triton_finds_and_links_the_shim(node):
    with node.logs_on_failure():
        node.start("compile", 10, *TRAIN, "--compile")
        assert report(node, "compile")["total_bytes"] == 10 * GIB
