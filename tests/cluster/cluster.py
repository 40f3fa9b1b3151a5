"""A cluster with the chart installed, and pods that run the test tenant."""

import json
import re

from harness import eventually
from kube_sandbox import RESOURCE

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

    def kubectl(self, *arguments, **options):
        return self.sandbox.run("kubectl", *arguments, **options)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def allocatable(self):
        return int(self.get("node/sandbox")["status"]["allocatable"].get(RESOURCE, 0))

    def daemon(self):
        """Returns the pod of the agent and the plugin."""
        (pod,) = self.get("pods", "-n", "gpuslice")["items"]
        return pod

    def daemon_container(self, name):
        (status,) = (c for c in self.daemon()["status"]["containerStatuses"] if c["name"] == name)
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

    def metric(self, name):
        """Returns the series of one of the agent's metrics, as (labels, value)."""
        url = f"http://{self.daemon()['status']['podIP']}:9410/metrics"
        text = self.sandbox.run("busybox", "wget", "-Y", "off", "-qO-", url)
        return [
            (dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
            for labels, value in re.findall(rf"^{name}{{(.*)}} (\S+)$", text, re.MULTILINE)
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
        self.kubectl("delete", "pods", "-A", "-l", "test=tenant", "--force", "--grace-period=0")
        eventually(lambda: not self.slices(), "every slice to end")

    def describe(self):
        logs = ("logs", "-n", "gpuslice", "daemonset/gpuslice", "--all-containers", "--tail=25")
        parts = (("get", "pods", "-A"), ("events", "-A", "--types=Warning"), logs)
        return "\n".join(self.kubectl(*part) for part in parts)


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
