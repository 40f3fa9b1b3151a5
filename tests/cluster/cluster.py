"""A cluster with the chart installed, and pods that run the test tenant."""

import json
import re

from harness import BUILD, GIB, ROOT, eventually
from kube_sandbox import RESOURCE

CHART = ROOT / "helm/gpuslice"
USUAL_VALUES = {
    "simulate": "2x80Gi",
    "agent.headroom": "1Gi",  # Leaves room for the context of a process that bypasses the shim.
    "image.repository": "localhost/gpuslice",
    "image.tag": "test",
}
STATE = "/var/lib/gpuslice"
DEBIAN = "localhost/debian:test"
# The tenant reads further commands from a pipe, which /dev/shm can hold even with a read-only root.
SERVE = 'test -p "$0" || mkfifo "$0"; exec tenant "$@" - <>"$0"'


def container(name, gib, *commands, **fields):
    """Describes a container whose tenant runs `commands` and then awaits Pod.ask."""
    return {
        "name": name,
        "image": DEBIAN,
        "command": ["sh", "-c", SERVE, f"/dev/shm/{name}", *commands],
        "resources": {"limits": {RESOURCE: gib}},
        **fields,
    }


def total(answer):
    """Returns the size in a tenant's answer to `info` or `nvml`."""
    match = re.search(r"total=(\d+)", answer)
    assert match, answer
    return int(match[1])


class Cluster:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.offered = 0  # What the node offers with no tenants.
        self.values = None  # How the release differs from USUAL_VALUES; None if there is none.

    def helm(self, verb, *arguments):
        return self.sandbox.run("helm", verb, "gpuslice", *arguments, "-n", "gpuslice")

    def upgrade(self, values, *options):
        """Installs or upgrades the release, under any tenants, and waits until its pods are ready.

        `values` are dotted names, as for --set. All others return to the usual ones.
        """
        flags = [f"--set-json={k}={json.dumps(v)}" for k, v in (USUAL_VALUES | values).items()]
        flags += ["--install", "--create-namespace", "--reset-values", *options]
        self.values = None
        self.helm("upgrade", CHART, *flags)
        self.kubectl("rollout", "status", "-n", "gpuslice", "daemonset/gpuslice", "--timeout=180s")
        eventually(lambda: self.status().get("keeper"), "the agent to reach the keeper")
        self.values = dict(values)

    def configure(self, values):
        """Upgrades a node with no tenants, if `values` are new, and waits for its offer."""
        if values == self.values:
            return
        self.upgrade(values)
        self.offered = sum(
            (int(gpu["capacity_bytes"]) - int(gpu.get("growth_reserve_bytes", 0))) // GIB
            for gpu in self.status()["gpus"]
        )
        eventually(lambda: self.allocatable() == self.offered, "the node to offer its GPU memory")

    def uninstall(self):
        """Removes the release, and waits for its pods to end. The next test gets it back."""
        self.values = None
        self.helm("uninstall")
        eventually(lambda: not self.get("pods", "-n", "gpuslice")["items"], "its pods to end")

    def sim_control(self, *arguments):
        """Steers the node's simulated driver."""
        return self.sandbox.run(BUILD / "testbin/sim-control", f"{STATE}/sim", *arguments).strip()

    def kubectl(self, *arguments, **options):
        return self.sandbox.run("kubectl", *arguments, **options)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def allocatable(self):
        return int(self.get("node/sandbox")["status"]["allocatable"].get(RESOURCE, 0))

    def daemon(self, component="agent"):
        """Returns the pod of the agent and the plugin, or that of the keeper."""
        selector = f"app.kubernetes.io/component={component}"
        (pod,) = self.get("pods", "-n", "gpuslice", "-l", selector)["items"]
        return pod

    def daemon_container(self, name):
        """Returns the status of the container agent, plugin or keeper."""
        pod = self.daemon("keeper" if name == "keeper" else "agent")
        (status,) = (c for c in pod["status"]["containerStatuses"] if c["name"] == name)
        return status

    def kill(self, container_status):
        task = container_status["containerID"].removeprefix("containerd://")
        self.sandbox.run("ctr", "tasks", "kill", "--signal", "KILL", task)

    def in_agent(self, *command):
        return self.kubectl("exec", "-n", "gpuslice", "daemonset/gpuslice", "--", *command)

    def status(self):
        return json.loads(self.in_agent("gpuslice", "status", "--json"))

    def slices(self):
        return {s["spec"]["name"]: s for s in self.status().get("slices", [])}

    def sizes(self):
        return {name: int(s["bytes"]) for name, s in self.slices().items()}

    def scrape(self, name):
        """Returns the metrics page of the agent or the plugin."""
        port = {"agent": 9410, "plugin": 9411}[name]
        url = f"http://{self.daemon()['status']['podIP']}:{port}/metrics"
        return self.sandbox.run("busybox", "wget", "-Y", "off", "-qO-", url)

    def metric(self, name):
        """Returns the series of a metric of the agent or the plugin, as (labels, value)."""
        text = self.scrape("plugin" if name.startswith("gpuslice_plugin_") else "agent")
        return [
            (dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
            for labels, value in re.findall(rf"^{name}(?:{{(.*)}})? (\S+)$", text, re.MULTILINE)
        ]

    def create(self, name, *containers, namespace="default", annotations=None, **spec):
        manifest = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "namespace": namespace,
                "labels": {"test": "tenant"},
                "annotations": annotations or {},
            },
            "spec": {
                "containers": containers,
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": False,
                **spec,
            },
        }
        created = self.kubectl("create", "-f", "-", "-o", "json", input=json.dumps(manifest))
        return Pod(self, json.loads(created)["metadata"])

    def tenant(self, name, gib, *commands, **options):
        return self.create(name, container("main", gib, *commands), **options)

    def clear(self):
        """Deletes what is labelled test=tenant, controllers first, and awaits the slices' end."""
        tenants = ("-A", "-l", "test=tenant")
        self.kubectl("delete", "deployments,replicasets,statefulsets,jobs,pdb", *tenants)
        self.kubectl("delete", "pods", *tenants, "--force", "--grace-period=0")
        if self.values is not None:
            eventually(lambda: not self.slices(), "every slice to end")

    def describe(self):
        """Returns what it can of the cluster's state and the release's logs."""
        script = """
            kubectl get pods -A
            kubectl events -A --types=Warning | tail -n 40
            kubectl logs -n gpuslice -l app.kubernetes.io/name=gpuslice \\
                --all-containers --prefix --tail=25
            true"""
        return self.sandbox.run("sh", "-c", script)


class Pod:
    def __init__(self, cluster, metadata):
        self.cluster = cluster
        self.name, self.namespace, self.uid = (metadata[k] for k in ("name", "namespace", "uid"))

    def kubectl(self, verb, *arguments):
        return self.cluster.kubectl(verb, "-n", self.namespace, *arguments)

    def status(self):
        return self.cluster.get("pod", self.name, "-n", self.namespace)["status"]

    def reaches(self, phase):
        def arrived():
            status = self.status()
            assert status["phase"] in (phase, "Pending", "Running"), status
            return status["phase"] == phase

        eventually(arrived, f"pod {self.name} to be {phase}")
        return self

    def running(self):
        return self.reaches("Running")

    def logs(self, name="main"):
        return self.kubectl("logs", self.name, "-c", name).splitlines()

    def exec(self, *command, name="main"):
        return self.kubectl("exec", self.name, "-c", name, "--", *command)

    def ask(self, command, name="main"):
        """Has the container's tenant run a command, and returns the result."""

        def answers():
            prefix = f"{command}: "
            return [line[len(prefix) :] for line in self.logs(name) if line.startswith(prefix)]

        earlier = len(answers())
        tell = 'until [ -p "$1" ]; do sleep 0.1; done; echo "$0" >"$1"'
        self.exec("sh", "-c", tell, command, f"/dev/shm/{name}", name=name)
        return eventually(lambda: answers()[earlier:], f"{self.name} to answer {command}")[0]

    def crash(self):
        """Kills its only container, and waits for that to run again."""
        (before,) = self.status()["containerStatuses"]
        self.cluster.kill(before)

        def restarted():
            (status,) = self.status()["containerStatuses"]
            return status["restartCount"] > before["restartCount"] and status["ready"]

        eventually(restarted, "the container to restart")

    def annotate(self, *annotations):
        self.kubectl("annotate", "--overwrite", "pod", self.name, *annotations)

    def event(self, reason, containing=""):
        """Waits for an Event, and returns its message."""

        def messages():
            selector = f"--field-selector=involvedObject.uid={self.uid},reason={reason}"
            events = self.cluster.get("events", "-n", self.namespace, selector)["items"]
            return [event["message"] for event in events if containing in event["message"]]

        return eventually(messages, f"a {reason} Event with '{containing}' on {self.name}")[0]

    def delete(self, *flags):
        self.kubectl("delete", "pod", self.name, *flags)
