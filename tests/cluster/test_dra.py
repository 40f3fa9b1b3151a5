"""The DRA driver, with claims and with the one-line request."""

import time

import pytest
from cluster import RESOURCE_API, STATE, container, total
from harness import GIB, eventually

MODE = "dra"
HELM_VALUES = {"simulate": "2x82Gi"}  # Slices can have over 80 GiB of each.
TARGET = "gpuslice.io/target-memory"


def add_claim(cluster, name, gib, **fields):
    exactly = {"deviceClassName": "gpuslice.io", "capacity": {"requests": {"memory": f"{gib}Gi"}}}
    manifest = {
        "metadata": {"name": name, "labels": {"test": "tenant"}},
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly | fields}]}},
    }
    cluster.api(f"{RESOURCE_API}/namespaces/default/resourceclaims", "POST", manifest)


def with_claim(cluster, name, claim, containers=("main",)):
    uses = {"claims": [{"name": "gpu"}]}
    return cluster.create(
        name,
        *(container(each, 0, resources=uses) for each in containers),
        resourceClaims=[{"name": "gpu", "resourceClaimName": claim}],
    )


def node_of(pod):
    """Waits for the scheduler's decision, and returns the node or None."""
    eventually(lambda: pod.status().get("conditions"), f"a decision about {pod.name}")
    return pod.read()["spec"].get("nodeName")


def capacity_mib(cluster):
    sizes = [device["capacity"]["memory"]["value"] for device in cluster.devices()]
    return sum(int(size[:-2]) * {"Mi": 1, "Gi": 1024}[size[-2:]] for size in sizes)


@pytest.mark.parametrize("way", ["claims", "one line"])
def test_a_pod_is_sent_only_where_it_fits(cluster, way):
    pods = []
    for index, gib in enumerate((50, 50, 50, 30, 30)):
        name = f"fit-{index}"
        if way == "claims":
            add_claim(cluster, name, gib)
        pod = with_claim(cluster, name, name) if way == "claims" else cluster.tenant(name, gib)
        if index == 2:
            pod.event("FailedScheduling", "cannot allocate all claims")
        else:
            assert total(pod.running().ask("info")) == gib * GIB
        pods.append(pod)
    assert node_of(pods[2]) is None
    pods[0].delete("--wait=false")
    eventually(lambda: "default/fit-0/main" not in cluster.slices(), "the first's slice to end")
    freed = time.monotonic()
    eventually(lambda: pods[2].status()["phase"] == "Running", "the third to start")
    print(f"with {way}, it ran {time.monotonic() - freed:.2f} s after the first's slice had ended")
    assert total(pods[2].running().ask("info")) == 50 * GIB
    assert cluster.allocatable() == 0


def test_containers_and_pods_that_share_a_claim_share_its_slice(cluster):
    selector = "device.attributes['gpuslice.io'].computeCapability.isGreaterThan(semver('8.0.0'))"
    add_claim(cluster, "shared", 6, selectors=[{"cel": {"expression": selector}}])
    first = with_claim(cluster, "first", "shared", ("main", "other")).running()
    second = with_claim(cluster, "second", "shared").running()
    assert first.ask("alloc a 3072") == second.ask("alloc kept 1024") == "ok"
    assert first.ask("alloc b 2048", "other") == "CUDA_ERROR_OUT_OF_MEMORY"
    first.delete()
    assert second.ask("alloc c 3072") == "ok"
    assert list(cluster.sizes().values()) == [6 * GIB]
    second.annotate(f"{TARGET}=8Gi")
    second.event("Resized", "to 8 GiB")
    eventually(lambda: second.shows("memory") == "main=8Gi", "the pod to show its size")


def test_each_container_gets_its_own_size_and_gpus_in_any_namespace(cluster):
    cluster.api("/api/v1/namespaces", "POST", {"metadata": {"name": "brand-new"}})
    eventually(lambda: cluster.api.items("/api/v1/namespaces/brand-new/serviceaccounts"), "it")
    pod = cluster.create(
        "pair",
        container("wide", 10),
        container("narrow", 3),
        initContainers=[container("first", 4, command=["tenant", "info"])],
        namespace="brand-new",
        annotations={"GPUslice.io/gpus": " Wide = 2\r\n"},
    ).running()
    assert total(pod.logs("first")[0]) == 4 * GIB
    assert (pod.ask("devices", "wide"), total(pod.ask("info", "wide"))) == ("2", 5 * GIB)
    assert (pod.ask("devices", "narrow"), total(pod.ask("info", "narrow"))) == ("1", 3 * GIB)


def test_an_init_container_uses_the_claim_of_a_container_that_is_large_enough(cluster):
    load = ["tenant", "publish weights 64", "fill weights 42", "commit weights"]
    pod = cluster.create(
        "warm",
        container("small", 2),
        container("main", 60),
        initContainers=[
            container("sidecar", 3, restartPolicy="Always"),
            container("loader", 50, command=load),
        ],
    ).running()
    assert pod.ask("open weights") == pod.ask("check weights 42") == "ok"
    sizes = {"small": 2, "main": 60, "sidecar": 3}
    assert cluster.sizes() == {f"default/warm/{name}": gib * GIB for name, gib in sizes.items()}


def test_a_container_restarts_after_its_slice_was_lost(cluster):
    pod = cluster.tenant("bereft", 2, restartPolicy="Always").running()
    daemons = [cluster.daemon_container(name) for name in ("agent", "keeper")]
    cluster.sandbox.run("rm", f"{STATE}/ledger")
    for daemon in daemons:
        cluster.kill(daemon)
    pod.event("SliceFailed", "gets a new, empty one")
    pod.crash()
    assert total(pod.ask("info")) == 2 * GIB


def test_programs_run_on_through_a_change_of_mode(cluster):
    def change_to(mode):
        cluster.mode = mode
        cluster.upgrade(HELM_VALUES)

    whole = capacity_mib(cluster)
    claimed = cluster.tenant("claimed", 10, "alloc kept 64", "fill kept 7").running()
    change_to("deviceplugin")
    eventually(cluster.allocatable, "the device plugin's offer")
    eventually(lambda: not cluster.makes_claims(), "the one-line request to stay as it is")
    counted = cluster.tenant("counted", 6, "alloc kept 64", "fill kept 8").running()
    assert claimed.ask("check kept 7") == claimed.ask("alloc more 1024") == "ok"
    change_to("dra")
    eventually(lambda: capacity_mib(cluster) == whole - 6 * 1024, "its memory to be left out")
    eventually(lambda: cluster.allocatable() == 0, "the device plugin's offer to end")
    eventually(cluster.makes_claims, "the one-line request to become a claim")
    assert claimed.ask("check kept 7") == claimed.ask("alloc last 1024") == "ok"
    assert counted.ask("check kept 8") == counted.ask("alloc last 1024") == "ok"


def test_the_doctor_knows_this_mode(cluster):
    plugin = ("exec", "-n", "gpuslice", "daemonset/gpuslice", "-c", "plugin", "--")
    report = cluster.kubectl(*plugin, "sh", "-c", "gpuslice doctor || true")
    assert "it serves as a DRA driver" in report


def test_mistakes_are_still_refused(cluster):
    with pytest.raises(AssertionError, match="it counts GiB"):
        cluster.tenant("unit", "10Gi")
    with pytest.raises(AssertionError, match="compute-limit is malformed"):
        cluster.tenant("limit", 2, annotations={"gpuslice.io/compute-limit": "30"})


def test_growth_lowers_the_capacity(cluster):
    whole = sum(int(gpu["capacity_bytes"]) for gpu in cluster.status()["gpus"]) >> 20
    pod = cluster.tenant("elastic", 10, annotations={TARGET: "16Gi"}).running()
    assert total(pod.ask("info")) == 16 * GIB
    eventually(lambda: capacity_mib(cluster) == whole - 6 * 1024, "the capacity to fall")
    eventually(lambda: pod.shows("memory") == "main=16Gi", "the pod to show its size")
    pod.annotate(f"{TARGET}-", "gpuslice.io/compute-limit=30%")
    pod.event("Resized", "to 10 GiB")
    eventually(lambda: capacity_mib(cluster) == whole, "the capacity to return")
    assert cluster.slices()["default/elastic/main"]["spec"]["compute"]["limit_percent"] == 30


def test_claims_count_against_the_quota(cluster):
    whole = capacity_mib(cluster)
    cluster.add_quota(10)
    first = cluster.tenant("first", 8).running()
    with pytest.raises(AssertionError, match="has 2 GiB left, and the pod asks for 4"):
        cluster.tenant("second", 4)
    add_claim(cluster, "by-hand", 4)
    waiting = with_claim(cluster, "by-hand", "by-hand")
    waiting.event("WaitingForMemory", "has 2 GiB left for this container's claim")
    eventually(lambda: waiting.shows("waiting") == "main", "the pod to show that it waits")
    eventually(lambda: capacity_mib(cluster) == whole + 4096, "others to be offered its memory")
    first.delete("--wait=false")
    assert total(waiting.running().ask("info")) == 4 * GIB
    eventually(lambda: capacity_mib(cluster) == whole, "the capacity to return")


def test_a_drain_taints_the_devices_and_evicts_nothing(cluster):
    pod = cluster.tenant("stays", 2).running()
    cluster.in_agent("gpuslice", "drain", "--no-wait")
    try:
        eventually(lambda: all("taints" in each for each in cluster.devices()), "the taints")
        late = cluster.tenant("late", 2)
        late.event("FailedScheduling", "cannot allocate all claims")
        assert pod.undisturbed()
    finally:
        cluster.in_agent("gpuslice", "undrain")
    late.running()
