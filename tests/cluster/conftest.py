"""One real cluster for the whole run: kubelet, containerd, API server and scheduler."""

import os
import shutil

import pytest
from cluster import Cluster
from harness import BUILD, ROOT, eventually
from images import add_images
from kube_sandbox import Sandbox, run


@pytest.fixture(scope="session", autouse=True)
def prerequisites():
    if os.geteuid() != 0:
        pytest.skip("a kubelet and a container runtime need root")
    if shutil.which("micromamba") is None:
        pytest.skip("Kubernetes comes from conda-forge, and micromamba is not installed")


@pytest.fixture(scope="session")
def installed(prerequisites, tmp_path_factory):
    """The cluster, after `helm install` of the Dockerfile's image with two simulated GPUs."""
    run(ROOT / "scripts/install-deps", "cluster", "portable")
    scratch = tmp_path_factory.mktemp("images")
    archive = scratch / "gpuslice.tar"
    run(ROOT / "scripts/build-image", archive, BUILD)
    with Sandbox() as sandbox:
        sandbox.script("load-image", archive)
        sandbox.run(
            *("helm", "install", "gpuslice", ROOT / "helm/gpuslice"),
            *("-n", "gpuslice", "--create-namespace", "--set", "simulate=2x80Gi"),
            # Leaves room for the context of a process that bypasses the shim.
            *("--set", "agent.headroom=1Gi"),
            *("--set", "image.repository=localhost/gpuslice,image.tag=test"),
        )
        add_images(sandbox, archive, scratch)
        archive.unlink()
        cluster = Cluster(sandbox)
        try:
            eventually(cluster.allocatable, "the node to offer GPU memory")
        except AssertionError:
            print(cluster.describe())
            raise
        cluster.offered = cluster.allocatable()
        yield cluster


@pytest.fixture
def cluster(installed):
    """The cluster, with no tenants. A failure's report has its state and logs."""
    yield installed
    print(installed.describe())
    installed.clear()
