"""A cluster with the chart installed, and pods that run the test tenant."""

import json
import re

from harness import BUILD, GIB, GPUSLICE, ROOT, eventually
from kube_sandbox import RESOURCE

CHART = ROOT / "helm/gpuslice"
KUBELET_DIR = "/var/lib/k0s/kubelet"  # The standalone node has the default one.
USUAL_VALUES = {
    "host.kubeletDir": KUBELET_DIR,
    "simulate": "2x80Gi",
    "agent.headroom": "1Gi",  # Leaves room for the context of a process that bypasses the shim.
    "eviction.afterSeconds": 3,
    "health.recoverySeconds": 2,
    "image.repository": "localhost/gpuslice",
    "image.tag": "test",
}
RESOURCE_API = "/apis/resource.k8s.io/v1"
STATE = "/var/lib/gpuslice"
DEBIAN = "localhost/debian:test"
CROWDED = "gpuslice.io/crowded=true:PreferNoSchedule"
PRIORITY_CLASSES = {
    "low": {"value": -10},
    "high": {"value": 10},
    "high-but-patient": {"value": 10, "preemptionPolicy": "Never"},
}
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
    def __init__(self, sandbox, api):
        self.sandbox = sandbox
        self.api = api
        self.mode = "deviceplugin"
        self.offered = 0  # What the node offers with no tenants.
        self.values = None  # How the release differs from USUAL_VALUES; None if there is none.

    def add_priority_classes(self):
        for name, fields in PRIORITY_CLASSES.items():
            manifest = {"metadata": {"name": name}, **fields}
            self.api("/apis/scheduling.k8s.io/v1/priorityclasses", "POST", manifest)

    def helm(self, verb, *arguments):
        return self.sandbox.run("helm", verb, "gpuslice", *arguments, "-n", "gpuslice")

    def upgrade(self, values, *options):
        """Installs or upgrades the release, under any tenants, and waits until its pods are ready.

        `values` are dotted names, as for --set. All others return to the usual ones.
        """
        settings = USUAL_VALUES | {"mode": self.mode} | values
        flags = [f"--set-json={k}={json.dumps(v)}" for k, v in settings.items()]
        flags += ["--install", "--create-namespace", "--reset-values", *options]
        self.values = None
        self.helm("upgrade", CHART, *flags)
        self.await_daemons()
        self.values = dict(values)

    def await_daemons(self):
        self.kubectl("rollout", "status", "-n", "gpuslice", "daemonset/gpuslice", "--timeout=180s")
        eventually(lambda: self.status().get("keeper"), "the agent to reach the keeper")

    def configure(self, values, mode):
        """Upgrades a node with no tenants, if `values` are new, and waits for its whole offer."""
        if (values, mode) != (self.values, self.mode):
            self.mode = mode
            self.upgrade(values)
        self.offered = sum(
            (int(gpu["capacity_bytes"]) - int(gpu.get("growth_reserve_bytes", 0))) // GIB
            for gpu in self.status()["gpus"]
        )
        if mode == "dra":
            eventually(self.devices, "the node's ResourceSlice")
            eventually(self.makes_claims, "the one-line request to become a claim")
        else:
            eventually(lambda: self.allocatable() == self.offered, "the node to offer its memory")
            eventually(lambda: not self.makes_claims(), "the one-line request to stay as it is")
        eventually(lambda: not self.taints(), "the node to have no taint")

    def makes_claims(self):
        pod = {"metadata": {"name": "probe"}, "spec": {"containers": [container("main", 1)]}}
        stored = self.api("/api/v1/namespaces/default/pods?dryRun=All", "POST", pod)
        return "resourceClaims" in stored["spec"]

    def devices(self):
        """Returns the GPUs in the node's ResourceSlice."""
        slices = self.api.items(f"{RESOURCE_API}/resourceslices")
        return [d for each in slices for d in each["spec"]["devices"] if "attributes" in d]

    def uninstall(self):
        """Removes the release, and waits for its pods to end. The next test gets it back."""
        self.values = None
        self.helm("uninstall")
        eventually(lambda: not self.daemons(), "its pods to end")

    def sim_control(self, *arguments):
        """Steers the node's simulated driver."""
        return self.sandbox.run(BUILD / "testbin/sim-control", f"{STATE}/sim", *arguments).strip()

    def free_memory(self):
        """Returns the bytes of each GPU that nothing holds, as the simulated driver counts them."""
        return [int(free) for free in self.sim_control("free").split()]

    def kubectl(self, *arguments, **options):
        return self.sandbox.run("kubectl", *arguments, **options)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def node(self):
        return self.api("/api/v1/nodes/sandbox")

    def node_status(self):
        return self.node()["status"]

    def taints(self):
        taints = self.node()["spec"].get("taints", [])
        return {f"{taint['key']}={taint.get('value', '')}:{taint['effect']}" for taint in taints}

    def allocatable(self):
        return int(self.node_status()["allocatable"].get(RESOURCE, 0))

    def events(self, namespace, **fields):
        """Returns the messages of the Events with these fields; object_ is involvedObject."""
        selector = ",".join(f"{k}={v}" for k, v in fields.items())
        selector = selector.replace("object_", "involvedObject.")
        path = f"/api/v1/namespaces/{namespace}/events?fieldSelector={selector}"
        return [event["message"] for event in self.api.items(path)]

    def daemons(self, labels="app.kubernetes.io/name=gpuslice"):
        pods = self.api.items("/api/v1/namespaces/gpuslice/pods", labels)
        return [pod for pod in pods if pod["spec"].get("nodeName") == "sandbox"]

    def daemon(self, component="agent"):
        """Returns the pod of the agent and the plugin, or that of the keeper."""
        (pod,) = self.daemons(f"app.kubernetes.io/component={component}")
        return pod

    def daemon_container(self, name):
        """Returns the status of the container agent, plugin or keeper."""
        pod = self.daemon("keeper" if name == "keeper" else "agent")
        (status,) = (c for c in pod["status"]["containerStatuses"] if c["name"] == name)
        return status

    def kill(self, container_status):
        task = container_status["containerID"].removeprefix("containerd://")
        self.sandbox.run("ctr", "tasks", "kill", "--signal", "KILL", task)

    def crash(self, read_status):
        """Kills the container whose status `read_status` gives, and waits for it to be ready."""
        before = read_status()
        self.kill(before)

        def restarted():
            status = read_status()
            return status["restartCount"] > before["restartCount"] and status["ready"]

        eventually(restarted, f"the container {before['name']} to restart")

    def in_agent(self, *command):
        return self.kubectl("exec", "-n", "gpuslice", "daemonset/gpuslice", "--", *command)

    def status(self):
        return json.loads(self.sandbox.run(GPUSLICE, "status", "--state-dir", STATE, "--json"))

    def slices(self):
        return {s["spec"]["name"]: s for s in self.status().get("slices", [])}

    def sizes(self):
        return {name: int(s["bytes"]) for name, s in self.slices().items()}

    def line(self):
        """Returns the names of the pods that wait on the node, in their order."""
        return [waiter["spec"]["tenant"]["pod"] for waiter in self.status().get("waiting", [])]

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
        path = f"/api/v1/namespaces/{namespace}/pods?fieldValidation=Strict"
        return Pod(self, self.api(path, "POST", manifest)["metadata"])

    def tenant(self, name, gib, *commands, **options):
        return self.create(name, container("main", gib, *commands), **options)

    def control(self, kind, name, gib, pod_spec=None, annotations=None, **spec):
        """Makes a controller of tenants, and returns its pods."""
        labels = {"test": "tenant", "app": name}
        spec["template"] = {
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {
                "containers": [container("main", gib)],
                "terminationGracePeriodSeconds": 1,
                **(pod_spec or {}),
            },
        }
        if kind != "Job":
            spec["selector"] = {"matchLabels": labels}
        group = "batch" if kind == "Job" else "apps"
        manifest = {"metadata": {"name": name, "labels": labels}, "spec": spec}
        self.api(f"/apis/{group}/v1/namespaces/default/{kind.lower()}s", "POST", manifest)
        count = spec.get("replicas", 1)
        eventually(lambda: len(self.pods_of(name)) == count, f"the pods of {name}")
        return self.pods_of(name)

    def pods_of(self, controller):
        pods = self.api.items("/api/v1/pods", f"app={controller}")
        return [Pod(self, pod["metadata"]) for pod in pods]

    def replacement(self, pod, controller):
        """Waits for the controller's only pod to be another than `pod`."""

        def others():
            pods = self.pods_of(controller)
            return pods if len(pods) == 1 and pods[0].uid != pod.uid else None

        return eventually(others, f"{pod.name} to be replaced")[0]

    def add_quota(self, gib):
        """Gives the default namespace a quota, and returns its path once it has been counted."""
        quotas = "/api/v1/namespaces/default/resourcequotas"
        metadata = {"name": "gpu", "labels": {"test": "tenant"}}
        spec = {"hard": {f"requests.{RESOURCE}": gib}}
        self.api(quotas, "POST", {"metadata": metadata, "spec": spec})
        eventually(lambda: self.api(f"{quotas}/gpu")["status"].get("used"), "the quota's count")
        return f"{quotas}/gpu"

    def clear(self):
        """Deletes what is labelled test=tenant, controllers first, and awaits the slices' end."""
        for group, kind in [
            *(("apis/apps/v1", "deployments"), ("apis/apps/v1", "replicasets")),
            *(("apis/batch/v1", "jobs"), ("api/v1", "pods"), ("api/v1", "resourcequotas")),
            ("apis/policy/v1", "poddisruptionbudgets"),
            (RESOURCE_API[1:], "resourceclaims"),
        ]:
            for item in self.api.items(f"/{group}/{kind}", "test=tenant"):
                path = "namespaces/{namespace}/{kind}/{name}".format(kind=kind, **item["metadata"])
                self.api(f"/{group}/{path}?gracePeriodSeconds=0", "DELETE")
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
        self.path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    def kubectl(self, verb, *arguments):
        return self.cluster.kubectl(verb, "-n", self.namespace, *arguments)

    def read(self):
        return self.cluster.api(self.path)

    def status(self):
        return self.read()["status"]

    def shows(self, key):
        """Returns what the plugin has written on it, or None."""
        return self.read()["metadata"].get("annotations", {}).get(f"status.gpuslice.io/{key}")

    def undisturbed(self):
        """Returns whether it runs, and nobody has begun to evict or preempt it."""
        pods = self.cluster.api.items(f"/api/v1/namespaces/{self.namespace}/pods")
        return any(
            pod["metadata"]["uid"] == self.uid
            and pod["status"]["phase"] == "Running"
            and all(entry["type"] != "DisruptionTarget" for entry in pod["status"]["conditions"])
            for pod in pods
        )

    def reaches(self, phase, seconds=60):
        def arrived():
            status = self.status()
            assert status["phase"] in (phase, "Pending", "Running"), status
            return status["phase"] == phase

        eventually(arrived, f"pod {self.name} to be {phase}", seconds)
        return self

    def running(self, seconds=60):
        return self.reaches("Running", seconds)

    def logs(self, name="main"):
        return self.cluster.api.text(f"{self.path}/log?container={name}").splitlines()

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
        self.cluster.crash(lambda: self.status()["containerStatuses"][0])

    def annotate(self, *annotations):
        self.kubectl("annotate", "--overwrite", "pod", self.name, *annotations)

    def event(self, reason, containing=""):
        """Waits for an Event, and returns its message."""

        def messages():
            events = self.cluster.events(self.namespace, object_uid=self.uid, reason=reason)
            return [message for message in events if containing in message]

        return eventually(messages, f"a {reason} Event with '{containing}' on {self.name}")[0]

    def delete(self, *flags):
        self.kubectl("delete", "pod", self.name, *flags)
