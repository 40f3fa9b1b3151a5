"""Jobs of mixed sizes pass through a full node of eight GPUs, with a queue behind them.

GPUSLICE_CHURN_PODS=500 KUBE_SANDBOX_STATUS=10s gives the long run, whose figures `pytest -s` shows.
"""

import collections
import json
import os
import random
import signal
import statistics
import subprocess
import threading
import time

from cluster import DEBIAN
from harness import GIB, eventually
from kube_sandbox import RESOURCE

PODS = int(os.environ.get("GPUSLICE_CHURN_PODS", 30))
LONG = PODS >= 100
HELM_VALUES = {"simulate": "8x80Gi", "eviction.afterSeconds": 30}
# How many of 20 pods have each (GiB, GPUs). A short run needs the large ones to fill the node.
MIX = {(16, 1): 2, (20, 1): 2, (40, 1): 1, (48, 2): 1}
if LONG:
    MIX |= {(2, 1): 3, (4, 1): 4, (8, 1): 4, (10, 1): 3}
LIFE = (30, 90) if LONG else (8, 12)  # Seconds.
QUEUE = 20  # Jobs that are submitted and not yet running.
STALL = 300  # Seconds in which no Job ends.


def job(name, gib, gpus, seconds):
    """Describes a Job that fails unless it can allocate its slice, less 1 GiB for each context."""
    takes = " ".join(f"'device {i}' 'alloc a{i} {(gib // gpus - 1) * 1024}'" for i in range(gpus))
    count = f"sleep {seconds} | tenant {takes} - | tee /dev/stderr | grep -c '^alloc.*: ok$'"
    labels = {"test": "tenant"}
    pod = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "containers": [
            {
                "name": "main",
                "image": DEBIAN,
                "command": ["sh", "-c", f'test "$({count})" = {gpus}'],
                "resources": {"limits": {RESOURCE: gib}},
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }
        ],
    }
    evictable = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "podFailurePolicy": {"rules": [evictable]},
            "ttlSecondsAfterFinished": 0,
            "template": {
                "metadata": {"labels": labels, "annotations": {"gpuslice.io/gpus": str(gpus)}},
                "spec": pod,
            },
        },
    }


class Watch:
    """What has become of the tenants' pods, by name."""

    def __init__(self, sandbox):
        self.lock = threading.Lock()
        self.pods = {}  # Those that have yet to end.
        self.started, self.succeeded = {}, set()  # By Job: when it first ran, and if it is done.
        self.failed, self.evicted = {}, set()
        path = "/api/v1/namespaces/default/pods?watch=1&labelSelector=test%3Dtenant"
        self._process = sandbox.start(
            "kubectl", "get", "--raw", path, stdout=subprocess.PIPE, start_new_session=True
        )
        self._thread = threading.Thread(target=self._follow)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._thread.join()

    def _follow(self):
        for line in self._process.stdout:
            event = json.loads(line)
            with self.lock:
                self._take(event["object"], event["type"] == "DELETED")

    def _take(self, pod, deleted):
        name, owner = pod["metadata"]["name"], pod["metadata"]["labels"]["job-name"]
        status = pod["status"]
        reasons = {condition.get("reason") for condition in status.get("conditions", [])}
        self.pods[name] = {
            "running": status["phase"] == "Running",
            "unschedulable": "Unschedulable" in reasons,
            "gib": int(pod["spec"]["containers"][0]["resources"]["limits"][RESOURCE]),
        }
        if status["phase"] in ("Running", "Succeeded"):
            self.started.setdefault(owner, time.monotonic())
        if status["phase"] == "Succeeded":
            self.succeeded.add(owner)
        if "EvictionByEvictionAPI" in reasons:
            self.evicted.add(name)
        elif status["phase"] == "Failed":
            self.failed[name] = status
        if deleted or status["phase"] in ("Succeeded", "Failed"):
            del self.pods[name]


def read_status(cluster):
    """Returns the agent's status, after checking that no GPU is oversold."""
    status = cluster.status()
    sold = collections.Counter()
    for entry in status.get("slices", []):
        for share in entry["shares"]:
            sold[share["gpu_uuid"]] += int(share["bytes"])
    for gpu in status["gpus"]:
        assert sold[gpu["uuid"]] <= int(gpu["capacity_bytes"]), status
    return status, sold.total() / GIB


def spread(seconds):
    ordered = sorted(seconds) or [0]
    tail = ordered[len(ordered) * 95 // 100]
    return f"median {statistics.median(ordered):.0f} s, 95% {tail:.0f} s, most {ordered[-1]:.0f} s"


def test_sixteen_pods_of_half_a_gpu_that_come_at_once_land_two_on_each(cluster):
    half = cluster.offered // 16
    pods = [cluster.tenant(f"half-{i}", half, f"alloc a {(half - 1) * 1024}") for i in range(16)]
    for pod in pods:
        assert eventually(pod.running().logs, "its allocation")[0].endswith(": ok")
    slices = cluster.slices().values()
    assert {entry["spec"]["group"] for entry in slices} == {pod.uid for pod in pods}
    on_gpu = collections.Counter(entry["shares"][0]["gpu_uuid"] for entry in slices)
    assert list(on_gpu.values()) == [2] * 8


def test_every_pod_of_a_queue_runs_and_no_gpu_is_oversold(cluster):
    chance = random.Random(1)
    shapes = chance.choices(list(MIX), list(MIX.values()), k=PODS)
    jobs = [job(f"job-{i}", *shape, chance.randint(*LIFE)) for i, shape in enumerate(shapes)]
    submitted, in_line = {}, {}
    queued_seconds = reserved = running = 0  # The last two in GiB-seconds, while there is a queue.
    began = last_sample = last_end = time.monotonic()
    ended = 0

    with Watch(cluster.sandbox) as watch:
        while ended < PODS:
            status, sold = read_status(cluster)
            now = time.monotonic()
            for waiter in status.get("waiting", []):
                in_line[waiter["spec"]["id"]] = waiter.get("seconds", 0)
            with watch.lock:
                pods = list(watch.pods.values())
                room = QUEUE - (len(submitted) - len(watch.started))
                if len(watch.succeeded) > ended:
                    ended, last_end = len(watch.succeeded), now
            assert now - last_end < STALL, f"stalled with {pods} and {status.get('waiting')}"
            if status.get("waiting") or any(pod["unschedulable"] for pod in pods):
                queued_seconds += now - last_sample
                reserved += (now - last_sample) * sold
                running += (now - last_sample) * sum(pod["gib"] for pod in pods if pod["running"])
            last_sample = now

            for entry in jobs[len(submitted) :][: max(room, 0)]:
                submitted[entry["metadata"]["name"]] = now
                cluster.api("/apis/batch/v1/namespaces/default/jobs", "POST", entry)
            time.sleep(1)

    assert queued_seconds > 0, "the node was never full"
    whole = queued_seconds * cluster.offered
    refused = [name for name, status in watch.failed.items() if "reason" in status]
    print(f"""
{PODS} pods in {time.monotonic() - began:.0f} s, with a queue for {queued_seconds:.0f} s
failed pods: {len(watch.failed)}, of them at admission: {len(refused)}
evictions: {len(watch.evicted)}
seen in the node's line: {len(in_line)} pods, for {spread(in_line.values())}
from submission to running: {spread(watch.started[name] - at for name, at in submitted.items())}
memory while there was a queue: {reserved / whole:.1%} in slices, {running / whole:.1%} in \
running pods""")
    assert not watch.failed
