"""From `helm install` to pods with slices, and back."""

import pytest
from cluster import container, total
from harness import GIB, eventually


def test_the_node_offers_each_whole_gib(cluster):
    gpus = cluster.status()["gpus"]
    assert len(gpus) == 2
    assert cluster.allocatable() == sum(int(gpu["capacity_bytes"]) // GIB for gpu in gpus)
    assert 150 < cluster.allocatable() <= 160


@pytest.mark.both_modes
def test_kubectl_shows_the_nodes_gpus_and_a_pods_slice(cluster):
    status = cluster.status()
    selector = {
        "gpuslice.io/gpu-model": status["gpus"][0]["name"].replace(" ", "-"),
        "gpuslice.io/gpu-memory-gib": "80",
        "gpuslice.io/gpu-count": "2",
        "gpuslice.io/driver-version": status["driver_version"],
    }
    pod = cluster.tenant("choosy", 10, nodeSelector=selector).running()
    first, second = (gpu["uuid"] for gpu in status["gpus"])
    eventually(lambda: pod.shows("gpus") == f"main={first}", "the pod to show its GPU")
    assert pod.shows("memory") == "main=10Gi"

    def free():
        return cluster.node()["metadata"]["annotations"]["status.gpuslice.io/free-memory"]

    whole = cluster.offered // 2
    expected = {f"{first}={whole - 10}Gi", f"{second}={whole}Gi"}
    eventually(lambda: set(free().split(",")) == expected, "the node to show what is free")


@pytest.mark.both_modes
def test_two_pods_have_their_own_sizes_and_limits(cluster):
    small = cluster.tenant("small", 4)
    large = cluster.tenant("large", 10, "alloc kept 64", "fill kept 7")
    assert total(small.running().ask("info")) == 4 * GIB
    assert total(large.running().ask("info")) == 10 * GIB
    assert total(large.ask("nvml")) == 10 * GIB

    assert small.ask("alloc a 3072") == "ok"
    assert small.ask("alloc b 1024") == "CUDA_ERROR_OUT_OF_MEMORY"
    assert large.ask("alloc a 8192") == "ok"
    assert large.ask("check kept 7") == "ok"
    assert small.ask("free a") == "ok"
    assert small.ask("alloc b 1024") == "ok"

    def by_pod(metric):
        series = cluster.metric(metric)
        return {(x["namespace"], x["pod"], x["container"]): value for x, value in series}

    assert by_pod("gpuslice_slice_size_bytes") == {
        ("default", "small", "main"): 4 * GIB,
        ("default", "large", "main"): 10 * GIB,
    }
    eventually(
        lambda: by_pod("gpuslice_slice_used_bytes")["default", "large", "main"] > 8 * GIB,
        "the metrics to show what is used",
    )


@pytest.mark.both_modes
def test_the_longest_names_reach_the_status_the_metrics_and_the_events(cluster):
    # The kubelet can't make the log directory of a pod with a name much longer.
    name, inner = ".".join(["p" * 50] * 4), "c" * 63
    pod = cluster.create(name, container(inner, 2), annotations={"gpuslice.io/gpu": "1"}).running()
    assert cluster.sizes() == {f"default/{name}/{inner}": 2 * GIB}
    ((labels, _),) = cluster.metric("gpuslice_slice_size_bytes")
    assert (labels["pod"], labels["container"]) == (name, inner)
    pod.event("InvalidAnnotation", "did you mean gpuslice.io/gpus?")


def test_a_pod_too_big_for_the_node_stays_pending(cluster):
    pod = cluster.tenant("huge", cluster.offered + 1)
    pod.event("FailedScheduling", "Insufficient gpuslice.io/memory-gib")
    assert pod.status()["phase"] == "Pending"


@pytest.mark.both_modes
def test_a_deleted_pods_memory_returns(cluster):
    whole_gpu = cluster.offered // 2
    first, second = (cluster.tenant(name, whole_gpu, "alloc a 65536") for name in ("one", "two"))
    first.running(), second.running()
    third = cluster.tenant("three", whole_gpu)
    third.event("FailedScheduling")

    first.delete()
    assert third.running().ask("alloc a 65536") == "ok"
    assert set(cluster.sizes()) == {"default/two/main", "default/three/main"}

    cluster.clear()
    eventually(
        lambda: [value for _, value in cluster.metric("gpuslice_gpu_reserved_bytes")] == [0, 0],
        "the memory to return",
    )
    eventually(lambda: not cluster.sandbox.run("ls", "/run/cdi"), "the CDI specs to go")


def test_a_pod_that_fits_no_gpu_is_told_why_and_can_be_split(cluster):
    pod = cluster.tenant("wide", 100)
    assert "100 GiB" in pod.event("SliceImpossible")
    assert pod.status()["phase"] == "Pending"

    pod.annotate("gpuslice.io/gpus=2")
    assert pod.running().ask("devices") == "2"
    assert total(pod.ask("info")) == 50 * GIB
