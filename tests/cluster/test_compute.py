"""A running pod's compute annotations."""

import json

import pytest
from harness import eventually

LIMIT, PRIORITY = "gpuslice.io/compute-limit", "gpuslice.io/compute-priority"


@pytest.mark.both_modes
def test_compute_annotations_hold_from_the_start_and_are_read_live(cluster):
    def shown():
        status = cluster.kubectl(
            *("exec", "-n", "gpuslice", "daemonset/gpuslice", "-c", "agent", "--"),
            *("gpuslice", "status", "--json"),
        )
        return json.loads(status)["slices"][0]

    def settings():
        compute = shown()["spec"]["compute"]
        return compute["limit_percent"], compute["priority"].removeprefix("COMPUTE_PRIORITY_")

    pod = cluster.tenant("limited", 4, annotations={LIMIT: " 1 %"}).running()
    assert settings() == (1, "NORMAL")
    assert pod.ask("info").startswith("total=")
    assert pod.ask("queue 200") == "ok"  # At that limit, this takes 20 s.
    eventually(lambda: shown()["wait_seconds"] > 1, "its work to wait")
    assert shown()["gpu_seconds"] < 0.1 * shown()["wait_seconds"]

    pod.annotate(f"{LIMIT}=0.5")
    pod.event("InvalidAnnotation", "is not a whole percentage")
    pod.annotate(f"{PRIORITY}=High")
    eventually(lambda: settings() == (1, "HIGH"), "the priority alone to change")
    pod.annotate(f"{LIMIT}-")
    eventually(lambda: settings() == (0, "HIGH"), "the limit to go")
    assert pod.ask("sync") == "ok"
