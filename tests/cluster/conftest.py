"""One real cluster for the whole run: kubelet, containerd, API server and scheduler."""

import os
import shutil

import pytest
from cluster import Cluster
from harness import BUILD, ROOT
from images import add_images
from kube_sandbox import Sandbox, run


@pytest.fixture(scope="session", autouse=True)
def prerequisites():
    if os.geteuid() != 0:
        pytest.skip("a kubelet and a container runtime need root")
    if shutil.which("micromamba") is None:
        pytest.skip("Kubernetes comes from conda-forge, and micromamba is not installed")


@pytest.fixture(scope="session")
def node(prerequisites, tmp_path_factory):
    """The cluster, with the Dockerfile's image as localhost/gpuslice:test and :next."""
    run(ROOT / "scripts/install-deps", "cluster", "portable")
    scratch = tmp_path_factory.mktemp("images")
    archive = scratch / "gpuslice.tar"
    run(ROOT / "scripts/build-image", archive, BUILD)
    with Sandbox() as sandbox:
        sandbox.script("load-image", archive)
        sandbox.run("ctr", "images", "tag", "localhost/gpuslice:test", "localhost/gpuslice:next")
        add_images(sandbox, archive, scratch)
        archive.unlink()
        yield Cluster(sandbox)


@pytest.fixture
def cluster(node, request):
    """The cluster, with the chart installed and no tenants. A failure's report has its logs.

    The release has two simulated GPUs, unless the test's module says otherwise:

        HELM_VALUES = {"simulate": "8x80Gi", "eviction.afterSeconds": 5}

    It is upgraded only when it differs from what the test wants.
    """
    try:
        node.configure(getattr(request.module, "HELM_VALUES", {}))
        yield node
    finally:
        print(node.describe())
    node.clear()
