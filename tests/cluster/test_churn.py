"""Jobs of mixed sizes pass through a full node of eight GPUs, with a queue behind them. They have
three priorities, some of them grow, and one GPU fails and recovers.

GPUSLICE_CHURN_PODS=500 KUBE_SANDBOX_STATUS=10s gives the long run, whose figures `pytest -s` shows.
"""

import collections
import datetime
import json
import os
import random
import re
import signal
import statistics
import subprocess
import threading
import time

import pytest
from cluster import DEBIAN
from fair_line import passed_over
from harness import GIB, eventually
from kube_sandbox import RESOURCE

PODS = int(os.environ.get("GPUSLICE_CHURN_PODS", 30))
LONG = PODS >= 100
HELM_VALUES = {"simulate": "8x80Gi", "eviction.afterSeconds": 30, "health.recoverySeconds": 5}
# How many of 20 pods have each (GiB, GPUs). A short run needs the large ones to fill the node.
MIX = {(16, 1): 2, (20, 1): 2, (40, 1): 1, (48, 2): 1}
if LONG:
    MIX |= {(2, 1): 3, (4, 1): 4, (8, 1): 4, (10, 1): 3}
PRIORITIES = {"low": 6, "": 3, "high": 1}  # How many of 10 pods have each class.
GROWING = 0.1  # The share of pods that ask to grow by half.
OUTAGE = (PODS // 3, PODS // 2)  # A GPU has faults while this many Jobs are done.
LIFE = (30, 90) if LONG else (8, 12)  # Seconds.
QUEUE = 20  # Jobs that are submitted and not yet running.
STALL = 300  # Seconds in which no Job ends.


def job(name, gib, gpus, seconds, priority, grows):
    """Describes a Job that fails unless it can allocate its slice, less 1 GiB for each context."""
    takes = " ".join(f"'device {i}' 'alloc a{i} {(gib // gpus - 1) * 1024}'" for i in range(gpus))
    count = f"sleep {seconds} | tenant {takes} - | tee /dev/stderr | grep -c '^alloc.*: ok$'"
    labels = {"test": "tenant", "gib": str(gib)}
    annotations = {"gpuslice.io/gpus": str(gpus)}
    if grows:
        annotations["gpuslice.io/target-memory"] = f"{gib * 3 // 2}Gi"
    pod = {
        "priorityClassName": priority,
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
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
        },
    }


class Watch:
    """What has become of the tenants' pods, by name."""

    def __init__(self, sandbox):
        self.lock = threading.Lock()
        self.pods = {}  # Those that have yet to end.
        self.started, self.succeeded = {}, set()  # By Job: when it first ran, and if it is done.
        self.failed, self.priorities = {}, {}
        self.seen, self.ran = set(), set()  # By UID.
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
            "booked": "nodeName" in pod["spec"],
            "unschedulable": "Unschedulable" in reasons,
            "gib": int(pod["metadata"]["labels"]["gib"]),
        }
        self.priorities[name] = pod["spec"]["priority"]
        self.seen.add(pod["metadata"]["uid"])
        if status["phase"] in ("Running", "Succeeded"):
            self.ran.add(pod["metadata"]["uid"])
            self.started.setdefault(owner, time.monotonic())
        if status["phase"] == "Succeeded":
            self.succeeded.add(owner)
        removed = reasons & {"EvictionByEvictionAPI", "PreemptionByScheduler"}
        if status["phase"] == "Failed" and ("reason" in status or not removed):
            self.failed[name] = status
        if deleted or status["phase"] in ("Succeeded", "Failed"):
            del self.pods[name]


def read_status(cluster):
    """Returns the agent's status, the GiB in slices, and the GiB that slices could have.

    It checks that no GPU is oversold.
    """
    status = cluster.status()
    sold = collections.Counter()
    for entry in status.get("slices", []):
        for share in entry["shares"]:
            sold[share["gpu_uuid"]] += int(share["bytes"])
    usable = 0
    for gpu in status["gpus"]:
        usable += sold[gpu["uuid"]] / GIB if gpu.get("fault") else cluster.offered // 8
        assert sold[gpu["uuid"]] <= int(gpu["capacity_bytes"]), status
    return status, sold.total() / GIB, usable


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


def test_the_replay_finds_a_waiter_that_is_passed_over():
    log = """2030-01-01T00:00:01.000Z info made slice pod-a ("default/old/main"): 50 GiB on GPU-0
2030-01-01T00:00:02.000Z info made slice pod-b ("default/early/main"): 10 GiB on GPU-0
2030-01-01T00:00:03.000Z info SliceEnded in slice pod-a: the memory is free again
2030-01-01T00:00:04.000Z info made slice pod-c ("default/late/main"): 40 GiB on GPU-0"""
    spec = {"bytes": 40 * GIB, "tenant": {"pod": "waiter"}}
    since = datetime.datetime.fromisoformat("2030-01-01T00:00:01.500Z").timestamp()
    waits = [{"spec": spec, "since": since, "until": since + 10}]
    priorities = {"old": 0, "early": 0, "late": 0, "waiter": 1}
    assert passed_over(log, {"GPU-0": 80 * GIB}, waits, priorities) == log.splitlines()[-1:]


def preemptions(cluster, watch, reason):
    """Returns, by the UID of each victim with such an Event, those of the pods that it was for."""
    found = collections.defaultdict(set)
    for event in cluster.api("/api/v1/namespaces/default/events")["items"]:
        if event["reason"] == reason and event["involvedObject"]["uid"] in watch.seen:
            cause = re.search(r"pod ([0-9a-f-]{36})", event["message"])[1]
            found[event["involvedObject"]["uid"]].add(cause)
    return found


@pytest.mark.both_modes
def test_a_queue_runs_by_priority_and_no_pod_is_harmed(cluster):
    chance = random.Random(1)
    shapes = chance.choices(list(MIX), list(MIX.values()), k=PODS)
    classes = chance.choices(list(PRIORITIES), list(PRIORITIES.values()), k=PODS)
    jobs = [
        job(f"job-{i}", *shape, chance.randint(*LIFE), classes[i], chance.random() < GROWING)
        for i, shape in enumerate(shapes)
    ]
    submitted, waits = {}, {}
    queued_seconds = 0
    healthy = reserved = booked = running = 0  # In GiB-seconds, during a queue.
    began = last_sample = last_end = time.monotonic()
    ended, failed_gpu = 0, False

    with Watch(cluster.sandbox) as watch:
        while ended < PODS:
            before = time.time()
            status, sold, usable = read_status(cluster)
            now = time.monotonic()
            for waiter in status.get("waiting", []):
                since = time.time() - waiter.get("seconds", 0)
                waits.setdefault(waiter["spec"]["id"], {"spec": waiter["spec"], "since": since})
                waits[waiter["spec"]["id"]]["until"] = before
            with watch.lock:
                pods = list(watch.pods.values())
                room = QUEUE - (len(submitted) - len(watch.started))
                if len(watch.succeeded) > ended:
                    ended, last_end = len(watch.succeeded), now
            assert now - last_end < STALL, f"stalled with {pods} and {status.get('waiting')}"
            if status.get("waiting") or any(pod["unschedulable"] for pod in pods):
                queued_seconds += now - last_sample
                healthy += (now - last_sample) * usable
                reserved += (now - last_sample) * sold
                booked += (now - last_sample) * sum(pod["gib"] for pod in pods if pod["booked"])
                running += (now - last_sample) * sum(pod["gib"] for pod in pods if pod["running"])
            last_sample = now

            if OUTAGE[0] <= ended < OUTAGE[1] or (ended >= OUTAGE[0] and not failed_gpu):
                # It stays unhealthy for health.recoverySeconds, and its pods work on.
                cluster.sim_control("xid", 0, 48)
                failed_gpu = True
            for entry in jobs[len(submitted) :][: max(room, 0)]:
                submitted[entry["metadata"]["name"]] = now
                cluster.api("/apis/batch/v1/namespaces/default/jobs", "POST", entry)
            time.sleep(1)

    eventually(lambda: not cluster.status()["gpus"][0].get("fault"), "the GPU to recover")
    log = cluster.kubectl("logs", "-n", "gpuslice", "daemonset/gpuslice", "-c", "agent")
    assert queued_seconds > 0, "the node was never full"
    assert "GpuUnhealthy" in log
    capacity = {gpu["uuid"]: int(gpu["capacity_bytes"]) for gpu in status["gpus"]}
    sick = status["gpus"][0]["uuid"]
    overtaken = passed_over(log, capacity, waits.values(), watch.priorities)
    by_scheduler = preemptions(cluster, watch, "Preempted")
    by_node = preemptions(cluster, watch, "PreemptedForMemory")
    in_vain = [uids for uids in (*by_scheduler.values(), *by_node.values()) if uids - watch.ran]
    evictions = "/api/v1/namespaces/default/events?fieldSelector=reason=EvictedForMemory"
    evicted = [e for e in cluster.api.items(evictions) if e["involvedObject"]["uid"] in watch.seen]
    refused = [name for name, status in watch.failed.items() if "reason" in status]
    print(f"""
{PODS} Jobs in {time.monotonic() - began:.0f} s, with a queue for {queued_seconds:.0f} s
failed pods: {len(watch.failed)}, of them at admission: {len(refused)}
slices that grew: {log.count("Resized")}
preempted: {len(by_scheduler)} by the scheduler, {len(by_node)} by the node, {len(in_vain)} in vain
evicted for waiting: {len(evicted)}
seen in the node's line: {len(waits)} pods, of them passed over: {len(overtaken)}
time in line: {spread(max(wait["until"] - wait["since"], 0) for wait in waits.values())}
memory while there was a queue: {reserved / healthy:.1%} in slices, \
{reserved / queued_seconds / cluster.offered:.1%} if the failed GPU's counts, \
{running / healthy:.1%} requested by running pods, \
{booked / queued_seconds / cluster.offered:.1%} of the offer booked by the scheduler""")
    for priority in PRIORITIES:
        names = [f"job-{i}" for i in range(PODS) if classes[i] == priority]
        delays = (watch.started[name] - submitted[name] for name in names)
        print(f"from submission to running, {priority or 'default'} priority: {spread(delays)}")
    assert not watch.failed
    assert not in_vain
    if cluster.mode == "dra":
        assert not by_scheduler and not by_node and not evicted
        # One that is sent to a GPU just as that fails has to wait.
        misplaced = [w for w in waits.values() if sick not in w["spec"]["gpu_uuids"]]
        print(f"sent to a healthy GPU that had no room: {len(misplaced)}")
        assert not (LONG and misplaced)
    else:
        assert not overtaken
    if LONG:
        assert "Resized" in log
        assert cluster.mode == "dra" or (by_scheduler and by_node)
        assert reserved / healthy >= 0.9
