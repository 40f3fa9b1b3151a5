"""The real API server accepts everything under deploy/, and the examples get their slices."""

import pytest
import yaml
from cluster import container, total
from harness import GIB, ROOT
from kube_sandbox import RESOURCE

DEPLOY = ROOT / "deploy"
EXAMPLES = sorted((DEPLOY / "examples").glob("*.yaml"))


def accepted(node, path):
    """Returns the objects that the API server would make of a file."""
    strictly = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
    # As the release's own manager, so that a file replaces its objects and isn't merged with them.
    apply = ("apply", "--server-side", "--field-manager=helm", *strictly)
    return node.kubectl(*apply, "-f", path, "-o", "name").split()


@pytest.mark.parametrize(
    "path", [*EXAMPLES, DEPLOY / "platforms/gke-quota.yaml"], ids=lambda path: path.stem
)
def test_it_is_accepted(node, path):
    assert len(accepted(node, path)) == len(list(yaml.safe_load_all(path.read_text())))


def test_the_plain_manifests_are_accepted(cluster):
    assert "daemonset.apps/gpuslice-keeper" in accepted(cluster, DEPLOY / "gpuslice.yaml")


def test_the_examples_requests_and_annotations_give_the_slices_that_they_describe(cluster):
    # Their images can't be pulled here, and the simulator runs no kernel, so the tenant stands in.
    pods = {}
    for path in EXAMPLES:
        first = next(yaml.safe_load_all(path.read_text()))
        pod = first["spec"].get("template", first)
        (main,) = pod["spec"]["containers"]
        pods[path.stem] = cluster.create(
            path.stem,
            container("main", main["resources"]["limits"][RESOURCE]),
            annotations=pod.get("metadata", {}).get("annotations"),
        )
    assert {name: total(pod.running().ask("info")) / GIB for name, pod in pods.items()} == {
        "growth": 4,
        "notebook": 8,
        "pytorch": 4,
        "two-gpus": 8,
        "vllm": 10,
        "warm-restart": 6,
    }
    assert pods["two-gpus"].ask("devices") == "2"
    assert pods["growth"].ask("alloc a 7168") == "ok"
    assert pods["growth"].ask("alloc b 1024") == "CUDA_ERROR_OUT_OF_MEMORY"
