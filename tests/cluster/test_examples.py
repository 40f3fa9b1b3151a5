"""The real API server accepts everything under deploy/, and the examples get their slices."""

import pytest
import yaml
from cluster import container, total
from harness import GIB, ROOT, eventually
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
        "ollama": 8,
        "pytorch": 4,
        "two-gpus": 8,
        "vllm": 10,
        "warm-restart": 6,
    }
    assert pods["two-gpus"].ask("devices") == "2"
    assert pods["growth"].ask("alloc a 7168") == "ok"
    assert pods["growth"].ask("alloc b 1024") == "CUDA_ERROR_OUT_OF_MEMORY"


def test_the_teams_quotas_hold_its_servers_and_all_its_pods(cluster):
    cluster.kubectl("apply", "-f", DEPLOY / "guides/team.yaml")
    cluster.kubectl("wait", "--for=create", "-n", "research", "serviceaccount/default")
    quotas = "/api/v1/namespaces/research/resourcequotas"
    eventually(
        lambda: all(q["status"].get("used") for q in cluster.api.items(quotas)), "the counts"
    )

    def start(name, gib, kind):
        return cluster.tenant(name, gib, namespace="research", priorityClassName=f"gpu-{kind}")

    assert total(start("server", 10, "serving").running().ask("info")) == 10 * GIB
    with pytest.raises(AssertionError, match="gpu-serving"):
        start("second", 1, "serving")
    start("batch", 30, "batch")
    with pytest.raises(AssertionError, match="gpu-memory"):
        start("more", 1, "batch")


def test_the_queued_job_is_accepted_and_its_queue_covers_what_it_requests(cluster):
    # Kueue itself isn't installed here.
    _, queue, local, job = yaml.safe_load_all((DEPLOY / "guides/kueue.yaml").read_text())
    made = cluster.api(
        "/apis/batch/v1/namespaces/default/jobs?dryRun=All&fieldValidation=Strict", "POST", job
    )
    (main,) = made["spec"]["template"]["spec"]["containers"]
    (group,) = queue["spec"]["resourceGroups"]
    assert {*main["resources"]["requests"], *main["resources"]["limits"]} == {
        *group["coveredResources"]
    }
    assert made["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == local["metadata"]["name"]
    assert local["spec"]["clusterQueue"] == queue["metadata"]["name"]
