"""Resizing running pods by annotation."""

import pytest
from cluster import DEBIAN, container, total
from harness import GIB, eventually

TARGET = "gpuslice.io/target-memory"
INIT_STATUSES = "initContainerStatuses"


@pytest.mark.both_modes
def test_an_annotation_resizes_a_running_pod(cluster):
    pod = cluster.tenant("elastic", 4, "alloc kept 64", "fill kept 7").running()
    assert pod.ask("alloc a 6144") == "CUDA_ERROR_OUT_OF_MEMORY"

    pod.annotate(f"{TARGET}=8Gi")
    assert "8 GiB" in pod.event("Resized")
    assert total(pod.ask("info")) == 8 * GIB
    assert pod.ask("alloc a 6144") == "ok"
    eventually(lambda: pod.shows("memory") == "main=8Gi", "the pod to show its size")

    pod.annotate(f"{TARGET}=5Gi")
    pod.event("ResizeRefused")
    assert total(pod.ask("info")) == 8 * GIB

    assert pod.ask("free a") == "ok"
    pod.annotate(f"{TARGET}-")
    eventually(lambda: total(pod.ask("info")) == 4 * GIB, "the slice to shrink")
    assert pod.ask("check kept 7") == "ok"


@pytest.mark.both_modes
def test_a_bad_annotation_gets_an_event_and_changes_nothing(cluster):
    pod = cluster.tenant("typo", 4).running()
    for annotation, message in [
        (f"{TARGET}=6", "did you mean 6Gi?"),
        (f"{TARGET}=9Gi", "may grow to 8 GiB"),
        (f'{TARGET}=%s {{}} "$(id)"\nforged', r'"%s {} \"$(id)\"\nforged" is not a size'),
        ("gpuslice.io/target_memory=6Gi", f"did you mean {TARGET}?"),
    ]:
        pod.annotate(annotation)
        pod.event("InvalidAnnotation", message)
        assert cluster.sizes() == {"default/typo/main": 4 * GIB}
    log = cluster.kubectl("logs", "-n", "gpuslice", "daemonset/gpuslice", "-c", "plugin")
    assert "forged" in log and "\nforged" not in log


@pytest.mark.both_modes
def test_annotations_address_containers_and_hold_from_the_start(cluster):
    annotations = {TARGET: "Sized = 6 gb\r\n", "gpuslice.io/max-memory": "grows=8Gi"}
    pod = cluster.create(
        "pair", container("sized", 4, "info"), container("grows", 4), annotations=annotations
    ).running()
    assert total(eventually(lambda: pod.logs("sized"), "the first answer")[0]) == 6 * GIB
    assert pod.ask("alloc a 6144", "grows") == "ok"
    assert pod.ask("alloc b 2048", "grows") == "CUDA_ERROR_OUT_OF_MEMORY"


def test_a_pod_that_is_sent_for_memory_that_growth_has_taken_waits(cluster):
    cluster.tenant("fills-a-gpu", 78).running()
    grown = cluster.tenant("grown", 30, annotations={TARGET: "60Gi"})
    grown.event("Resized")
    late = cluster.tenant("late", 40)
    late.event("WaitingForMemory")
    assert cluster.allocatable() == cluster.offered
    grown.annotate(f"{TARGET}-")
    assert total(late.running().ask("info")) == 40 * GIB


def test_growth_on_demand_leaves_an_admitted_pod_its_memory(cluster):
    cluster.tenant("fills-a-gpu", 78).running()
    growing = cluster.tenant("grows", 30, annotations={"gpuslice.io/max-memory": "60Gi"}).running()
    gate = ["sh", "-c", "until [ -e /dev/shm/go ]; do sleep 0.1; done"]
    admitted = cluster.tenant(
        "admitted", 40, initContainers=[{"name": "gate", "image": DEBIAN, "command": gate}]
    )
    eventually(
        lambda: any("running" in c["state"] for c in admitted.status().get(INIT_STATUSES, [])),
        "the init container to run",
    )

    assert growing.ask("alloc a 51200") == "CUDA_ERROR_OUT_OF_MEMORY"
    growing.event("ResizeRefused", "promised")
    cluster.crash(lambda: cluster.daemon_container("agent"))
    assert growing.ask("alloc b 51200") == "CUDA_ERROR_OUT_OF_MEMORY"
    assert growing.ask("alloc c 35840") == "ok"

    admitted.exec("touch", "/dev/shm/go", name="gate")
    assert total(admitted.running().ask("info")) == 40 * GIB
