"""The README's path on a real GPU: the chart with its default values, and PyTorch in pods.

GPUSLICE_IMAGE_ARCHIVE names the output of scripts/build-image, for a machine that can't run that.
"""

import json
import os
import shutil
from pathlib import Path

import card
import pytest
from harness import BUILD, GIB, ROOT, eventually
from host_pods import HostPods
from kube_sandbox import RESOURCE, Sandbox, run

pytestmark = [
    pytest.mark.real_gpu,
    pytest.mark.skipif(os.geteuid() != 0, reason="a kubelet needs root"),
]

VALUES = "image.repository=localhost/gpuslice,image.tag=test"
DAEMONS = ("-n", "gpuslice", "daemonset/gpuslice")
PIPE = "/dev/shm/commands"
SERVE = ("sh", "-c", 'mkfifo "$0" && PYTHONUNBUFFERED=1 exec "$@" <>"$0"', PIPE)


class Node:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.pods = HostPods(sandbox)

    def kubectl(self, *arguments, **options):
        return self.sandbox.run("kubectl", *arguments, **options)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def helm(self, verb, *arguments):
        return self.sandbox.run("helm", verb, "gpuslice", *arguments, "-n", "gpuslice")

    def gpuslice(self, *arguments):
        return self.kubectl("exec", *DAEMONS, "-c", "plugin", "--", "gpuslice", *arguments)

    def status(self):
        return json.loads(self.gpuslice("status", "--json"))

    def offer(self):
        return int(self.get("node", "sandbox")["status"]["allocatable"].get(RESOURCE, 0))

    def await_daemons(self):
        def ready():
            pods = self.get("pods", "-n", "gpuslice", "-l", "app.kubernetes.io/component=agent")
            states = [c for p in pods["items"] for c in p["status"].get("containerStatuses", [])]
            assert not [c for c in states if c["restartCount"]], "a daemon has crashed"
            return states and all(c["ready"] for c in states)

        eventually(ready, "the agent and the plugin", 120)
        eventually(lambda: self.status()["keeper"], "the agent to reach the keeper")

    def start(self, name, gib, *command):
        self.kubectl("create", "-f", "-", input=json.dumps(self.pods.manifest(name, gib, command)))

    def start_with_claim(self, name, gib, *command):
        request = {
            "deviceClassName": "gpuslice.io",
            "capacity": {"requests": {"memory": f"{gib}Gi"}},
        }
        claim = {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaim",
            "metadata": {"name": name},
            "spec": {"devices": {"requests": [{"name": "gpu", "exactly": request}]}},
        }
        pod = self.pods.manifest(name, gib, command)
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
        pod["spec"]["containers"][0]["resources"] = {"claims": [{"name": "gpu"}]}
        for manifest in (claim, pod):
            self.kubectl("create", "-f", "-", input=json.dumps(manifest))

    def reports(self, name):
        """Returns the JSON objects that a pod has printed."""
        phase = self.get("pod", name)["status"]["phase"]
        log = "" if phase == "Pending" else self.kubectl("logs", name)
        assert phase != "Failed", log
        return [json.loads(line) for line in log.splitlines() if line.startswith("{")]

    def ask(self, name, line):
        """Returns a pod's answer to a line that is written to its PIPE."""
        eventually(lambda: self.get("pod", name)["status"]["phase"] != "Pending", f"{name} to run")
        earlier = len(self.reports(name))
        tell = 'until [ -p "$1" ]; do sleep 0.1; done; echo "$0" >"$1"'
        self.kubectl("exec", name, "--", "timeout", "60", "sh", "-c", tell, line, PIPE)
        (answer,) = eventually(lambda: self.reports(name)[earlier:], f"{name} to {line}", 120)
        return answer["ok"], answer["total"]

    def describe(self):
        script = """
            kubectl get pods -A
            kubectl events -A --types=Warning | tail -n 20
            kubectl logs -n gpuslice -l app.kubernetes.io/name=gpuslice --all-containers --tail=15
            true"""
        return self.sandbox.run("sh", "-c", script)


@pytest.fixture(scope="module")
def image_archive(tmp_path_factory):
    programs, archive = map(os.environ.get, ("KUBE_SANDBOX_DIR", "GPUSLICE_IMAGE_ARCHIVE"))
    if programs and not Path(programs, "conda/bin/kube-apiserver").exists():
        pytest.skip("KUBE_SANDBOX_DIR has no API server; make it with 'kube-sandbox pack'")
    if not (programs and archive) and shutil.which("micromamba") is None:
        pytest.skip("it needs micromamba, or both KUBE_SANDBOX_DIR and GPUSLICE_IMAGE_ARCHIVE")
    if not archive:
        archive = tmp_path_factory.mktemp("image") / "gpuslice.tar"
        run(ROOT / "scripts/install-deps", "cluster", "portable")
        run(ROOT / "scripts/build-image", archive, BUILD)
    return archive


@pytest.fixture(scope="module")
def node(image_archive):
    os.environ.setdefault("KUBE_SANDBOX_STATUS", "2s")
    with Sandbox(dra=True) as sandbox:
        sandbox.script("load-image", image_archive)
        node = Node(sandbox)
        try:
            node.helm("install", ROOT / "helm/gpuslice", "--create-namespace", "--set", VALUES)
            node.kubectl("label", "node", "sandbox", "gpuslice.io/enabled=true")
            node.await_daemons()
            eventually(node.offer, "the node to offer its memory")
            yield node
        finally:
            print(node.describe())


def test_the_node_offers_its_gpus_and_passes_the_charts_own_test(node):
    status = node.status()
    assert not status["simulated"]
    assert node.offer() == sum(int(gpu["capacity_bytes"]) // GIB for gpu in status["gpus"])
    assert "holds data, and refuses more" in node.helm("test", "--logs", "--timeout=60s")
    node.gpuslice("doctor")


def test_a_pod_trains_through_a_neighbours_excess_a_resize_and_a_restart(node):
    node.start("job", 4, *SERVE, *card.python("resizable.py"))
    node.start("greedy", 10, *card.python("train.py", "--exceed"))
    assert node.ask("job", "alloc 4096") == (False, 4 * GIB)
    (greedy,) = eventually(lambda: node.reports("greedy"), "the greedy pod to train", 120)
    assert greedy["total_bytes"] == 10 * GIB
    assert greedy["out_of_memory"] and greedy["trained_after"]

    node.kubectl("annotate", "pod", "job", "gpuslice.io/target-memory=8Gi")
    eventually(lambda: node.ask("job", "check") == (True, 8 * GIB), "the slice to grow")
    assert node.ask("job", "alloc 4096") == (True, 8 * GIB)

    node.kubectl("delete", "pod", "-n", "gpuslice", "-l", "app.kubernetes.io/component=agent")
    node.await_daemons()
    assert node.ask("job", "alloc 512") == node.ask("job", "check") == (True, 8 * GIB)
    assert node.ask("job", "alloc 4096") == (False, 8 * GIB)

    node.kubectl("delete", "pod", "job")
    eventually(lambda: not node.status()["slices"], "every slice to end")


@pytest.mark.skipif(not shutil.which("nvidia-cuda-mps-control"), reason="there is no MPS")
def test_a_concurrent_pod_trains_under_mps(node):
    mps = ("-n", "gpuslice", "-l", "app.kubernetes.io/component=mps")
    node.kubectl("wait", "pod", *mps, "--for=condition=Ready", "--timeout=60s")
    pod = node.pods.manifest("concurrent", 10, card.python("train.py", "--exceed"))
    pod["metadata"]["annotations"] = {"gpuslice.io/concurrent": "true"}
    node.kubectl("create", "-f", "-", input=json.dumps(pod))
    (report,) = eventually(lambda: node.reports("concurrent"), "it to train", 120)
    assert report["out_of_memory"] and report["trained_after"]
    assert "MPS" not in node.kubectl("logs", "concurrent")
    assert "started MPS" in node.kubectl("logs", *mps, "--tail=-1")
    eventually(lambda: not node.status()["slices"], "every slice to end")


def test_a_pod_with_a_claim_trains_through_a_resize(node):
    node.helm("upgrade", ROOT / "helm/gpuslice", "--set", f"{VALUES},mode=dra")
    node.kubectl("rollout", "status", *DAEMONS, "--timeout=120s")
    node.await_daemons()
    node.start_with_claim("claimant", 4, *SERVE, *card.python("resizable.py"))
    assert node.ask("claimant", "alloc 4096") == (False, 4 * GIB)

    node.kubectl("annotate", "pod", "claimant", "gpuslice.io/target-memory=8Gi")
    eventually(lambda: node.ask("claimant", "check") == (True, 8 * GIB), "the slice to grow")
    assert node.ask("claimant", "alloc 4096") == node.ask("claimant", "check") == (True, 8 * GIB)

    node.kubectl("delete", "pod", "claimant")
    eventually(lambda: not node.status()["slices"], "every slice to end")
