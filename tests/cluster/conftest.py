"""One real cluster for the whole run: kubelet, containerd, API server and scheduler."""

import os
import shutil

import api_server
import pytest
from bare_node import bare_node
from cluster import KUBELET_DIR, Cluster
from harness import BUILD, ROOT
from images import add_images, add_next_release
from kube_sandbox import Sandbox, run


@pytest.fixture(scope="session", autouse=True)
def prerequisites():
    if os.geteuid() != 0:
        pytest.skip("a kubelet and a container runtime need root")
    if shutil.which("micromamba") is None:
        pytest.skip("Kubernetes comes from conda-forge, and micromamba is not installed")


@pytest.fixture(scope="session")
def image_archive(prerequisites, tmp_path_factory):
    run(ROOT / "scripts/install-deps", "cluster", "portable")
    archive = tmp_path_factory.mktemp("images") / "gpuslice.tar"
    run(ROOT / "scripts/build-image", archive, BUILD)
    yield archive
    archive.unlink()


@pytest.fixture(scope="session")
def node(image_archive):
    """The cluster, with the Dockerfile's image as localhost/gpuslice:test and :next."""
    os.environ.setdefault("KUBE_SANDBOX_STATUS", "2s")  # Many tests wait for the node's status.
    with Sandbox(kubelet_dir=KUBELET_DIR, dra=True) as sandbox, api_server.connect(sandbox) as api:
        sandbox.script("load-image", image_archive)
        add_next_release(sandbox, image_archive, image_archive.parent)
        add_images(sandbox, image_archive, image_archive.parent)
        cluster = Cluster(sandbox, api)
        cluster.add_priority_classes()
        yield cluster


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_modes"):
        metafunc.parametrize("mode", ["deviceplugin", "dra"])


def pytest_collection_modifyitems(items):
    """Puts the tests with DRA last, since each change of mode takes time."""

    def has_dra(item):
        asked = getattr(item, "callspec", None) and item.callspec.params.get("mode")
        return "cluster" in item.fixturenames and "dra" in (asked, getattr(item.module, "MODE", ""))

    items.sort(key=has_dra)


@pytest.fixture
def mode(request):
    return getattr(request.module, "MODE", "deviceplugin")


@pytest.fixture
def cluster(node, mode, request):
    """The cluster, with the chart installed and no tenants.

    The release has two simulated GPUs, unless the test's module says otherwise:

        HELM_VALUES = {"simulate": "8x80Gi", "eviction.afterSeconds": 5}

    It is upgraded only when it differs from what the test wants.
    """
    node.configure(getattr(request.module, "HELM_VALUES", {}), mode)
    yield node
    node.clear()


@pytest.fixture
def other_node(cluster):
    """The name of a second node, to which pods are scheduled and where none starts."""
    with bare_node(cluster, "other") as name:
        yield name


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Adds the cluster's state and logs to the report of a failure."""
    report = (yield).get_result()
    if report.failed and (node := (item.funcargs or {}).get("node")):
        report.sections.append(("The cluster", node.describe()))
