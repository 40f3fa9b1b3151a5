"""A running pod's compute annotations."""

import json
import os
import signal
import subprocess

import pytest
from cluster import STATE, container
from fake_mps import path_with_fake_mps
from harness import BUILD, eventually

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


def test_concurrent_pods_get_their_own_namespaces_mps_server(cluster, tmp_path):
    def pipes_of(name, namespace):
        main = container("main", 2, securityContext={"runAsUser": 1000})
        options = {"namespace": namespace, "annotations": {"gpuslice.io/concurrent": "True"}}
        pod = cluster.create(name, main, **options).running()
        assert pod.ask("alloc a 1024") == "ok"
        return pod.exec("sh", "-c", "stat -c %i /proc/1/fd/*/../../control").split()

    command = ("env", f"PATH={path_with_fake_mps(tmp_path)}", BUILD / "bin/gpuslice-mps")
    options = {"stderr": subprocess.PIPE, "start_new_session": True}
    mps = cluster.sandbox.start(*command, "--state-dir", STATE, **options)
    try:
        assert "serves" in str(mps.stderr.readline())
        first, second = pipes_of("first", "default"), pipes_of("second", "default")
        assert len(first) == 1 and first == second != pipes_of("foreign", "kube-public")
    finally:
        os.killpg(mps.pid, signal.SIGTERM)
        mps.wait()
