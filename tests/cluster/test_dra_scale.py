"""What DRA costs the control plane. Run it with -s for the figures.

GPUSLICE_SCALE_NODES=200 gives the long run, with ten pods for each node.
"""

import collections
import os
import random
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from cluster import RESOURCE_API, container
from harness import eventually

MODE = "dra"
HELM_VALUES = {"simulate": "2x82Gi"}
NODES = int(os.environ.get("GPUSLICE_SCALE_NODES", 3))
LABELS = {"test": "scale"}


def add_node(cluster, name, spec):
    """Adds a Node with no kubelet, and eight GPUs like those that the plugin has published."""
    room = {"cpu": "64", "memory": "1Ti", "pods": "250"}
    node = {
        "metadata": {"name": name, "labels": LABELS},
        "spec": {"taints": [{"key": "bare", "effect": "NoSchedule"}]},
        "status": {"capacity": room, "allocatable": room},
    }
    cluster.api("/api/v1/nodes", "POST", node)
    placeholders = [each for each in spec["devices"] if "attributes" not in each]
    model = spec["devices"][-1]
    gpus = [
        model | {"name": name, "attributes": model["attributes"] | {"uuid": {"string": name}}}
        for name in (f"gpu-{uuid.uuid4()}" for _ in range(8))
    ]
    pool = spec["pool"] | {"name": name}
    spec = spec | {"nodeName": name, "pool": pool, "devices": placeholders + gpus}
    manifest = {"metadata": {"name": name, "labels": LABELS}, "spec": spec}
    cluster.api(f"{RESOURCE_API}/resourceslices", "POST", manifest)


def test_the_plugins_requests_are_few(cluster):
    schemas = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}
    account = {"namespace": "gpuslice", "name": "gpuslice"}
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
        "resourceRules": [everything | {"clusterScope": True}],
    }
    spec = {"priorityLevelConfiguration": {"name": "workload-low"}, "rules": [rule]}
    cluster.api(schemas, "POST", {"metadata": {"name": "counted"}, "spec": spec})

    def requests():
        series = r'^apiserver_flowcontrol_dispatched_requests_total{flow_schema="counted".*} (\d+)'
        return sum(map(int, re.findall(series, cluster.api.text("/metrics"), re.M)))

    count, rest = 5, 3 + 0.3 * NODES
    for index in range(count):
        cluster.tenant(f"counted-{index}", 4).running()
    time.sleep(2)
    started = requests()
    time.sleep(rest)
    at_rest = requests() - started
    cluster.clear()
    each = (requests() - at_rest) / count
    print(f"\n{each:.1f} requests for each pod, and {at_rest} in {rest:.0f} s at rest")
    assert 1 <= each <= 15


# Last, since the controllers take long to clear up after it.
def test_many_pods_are_bound_and_no_gpu_is_oversold(cluster):
    (published,) = cluster.api.items(f"{RESOURCE_API}/resourceslices")
    sizes = random.Random(0).choices((10, 20, 40, 50, 60), k=10 * NODES)
    pods = "/api/v1/namespaces/default/pods"

    def add_pod(index):
        spec = {
            "containers": [container("main", sizes[index])],
            "nodeSelector": LABELS,
            "tolerations": [{"operator": "Exists"}],
        }
        metadata = {"name": f"scale-{index}", "labels": LABELS}
        cluster.api(pods, "POST", {"metadata": metadata, "spec": spec})

    def all_bound():
        time.sleep(NODES / 100)
        return not cluster.api(f"{pods}?fieldSelector=spec.nodeName=&limit=1")["items"]

    try:
        for index in range(NODES):
            add_node(cluster, f"bare-{index}", published["spec"])
        start = time.monotonic()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add_pod, range(len(sizes))))
        eventually(all_bound, "every pod to be bound", 60 + 5 * NODES)
        rate = len(sizes) / (time.monotonic() - start)
        print(f"\n{len(sizes)} pods were bound to {NODES} nodes at {rate:.1f} a second")

        sold = collections.Counter()
        for claim in cluster.api.items(f"{RESOURCE_API}/resourceclaims"):
            for result in claim["status"]["allocation"]["devices"]["results"]:
                sold[result["device"]] += int(result["consumedCapacity"]["memory"][:-2])
        assert sum(sold.values()) == sum(sizes)
        assert max(sold.values()) <= cluster.offered // 2
    finally:
        for path in (pods, f"{RESOURCE_API}/resourceslices", "/api/v1/nodes"):
            cluster.api(f"{path}?labelSelector=test=scale&gracePeriodSeconds=0", "DELETE")
