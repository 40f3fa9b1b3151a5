"""Where pods go while a GPU is unhealthy, and during a drain."""

import pytest
from cluster import CROWDED
from harness import eventually


def unusable(cluster):
    if cluster.mode == "dra":
        return sum("taints" in each for each in cluster.devices()) * cluster.offered // 2
    """Returns how many GiB the plugin offers that no pod could have."""
    counts = {labels["state"]: n for labels, n in cluster.metric("gpuslice_plugin_tokens")}
    assert counts["offered"] == cluster.allocatable() == cluster.offered
    return counts["unusable"]


def node_event(cluster, reason, containing):
    def messages():
        events = cluster.events("default", object_kind="Node", reason=reason)
        return [message for message in events if containing in message]

    eventually(messages, f"a {reason} Event on the node")


def gpu_of(cluster, pod):
    (share,) = cluster.slices()[f"default/{pod.name}/main"]["shares"]
    return next(gpu for gpu in cluster.status()["gpus"] if gpu["uuid"] == share["gpu_uuid"])


def test_a_failed_gpu_gets_no_pod_and_one_that_needs_it_waits_for_its_return(cluster):
    hit = cluster.tenant("hit", 50)
    spared = cluster.tenant("spared", 50, "alloc kept 64", "fill kept 7")
    hit.running(), spared.running()
    bad, good = gpu_of(cluster, hit), gpu_of(cluster, spared)
    for xid in (13, 31, 43, 45, 68, 109):
        cluster.sim_control("xid", good.get("minor", 0), xid)

    cluster.sim_control("lose", bad.get("minor", 0))
    try:
        node_event(cluster, "GpuUnhealthy", bad["uuid"])
        hit.event("GpuUnhealthy")
        rest = cluster.offered // 2 - 50
        eventually(lambda: unusable(cluster) == rest, "the GPU's free memory to be unusable")
        eventually(lambda: cluster.taints() == {CROWDED}, "the node to be tainted")
        new = cluster.tenant("new", rest).running()
        assert gpu_of(cluster, new)["uuid"] == good["uuid"]
        assert len(gpu_of(cluster, spared)["xids"]) == 6
        assert spared.ask("check kept 7") == "ok"
        late = cluster.tenant("late", rest)
        late.event("WaitingForMemory", "on the GPUs that are healthy")
    finally:
        cluster.sim_control("restore", bad.get("minor", 0))
    node_event(cluster, "GpuRecovered", bad["uuid"])
    assert gpu_of(cluster, late.running())["uuid"] == bad["uuid"]
    eventually(lambda: not cluster.taints(), "the taint to go")


@pytest.mark.both_modes
def test_a_fatal_xid_is_told_to_the_gpus_pods_until_it_has_recovered(cluster):
    hit, spared = (cluster.tenant(name, 50) for name in ("hit", "spared"))
    hit.running(), spared.running()
    cluster.sim_control("xid", gpu_of(cluster, hit).get("minor", 0), 48)
    hit.event("GpuUnhealthy", "48")
    hit.event("GpuRecovered")
    assert not cluster.events("default", object_uid=spared.uid, reason="GpuUnhealthy")
    eventually(lambda: unusable(cluster) == 0, "the memory to return")


def test_a_drain_keeps_pods_away_until_it_is_ended(cluster):
    pod = cluster.tenant("last", 8).running()
    cluster.in_agent("gpuslice", "drain", "--no-wait")
    try:
        closed = {"gpuslice.io/unavailable=draining:NoSchedule"}
        eventually(lambda: cluster.taints() == closed, "the node to be closed")
        assert unusable(cluster) == cluster.offered
        assert pod.ask("alloc a 4096") == "ok"
        pod.delete()
        queued = cluster.tenant("queued", 8)
        queued.event("FailedScheduling", "untolerated taint")
        # As one that was scheduled just before the taint.
        sent = cluster.tenant("sent", 8, nodeName="sandbox")
        sent.event("WaitingForMemory", "drain")
    finally:
        cluster.in_agent("gpuslice", "undrain")
    for pod in (queued, sent):
        assert pod.running().ask("alloc a 4096") == "ok"
