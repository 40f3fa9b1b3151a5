"""What is caught up with after a restart or an outage. test_chaos.py has what survives one."""

import pytest
from cluster import container, total
from harness import GIB, eventually


def slice_ids(cluster):
    return {name: s["spec"]["id"] for name, s in cluster.slices().items()}


def test_a_killed_plugin_catches_up(cluster):
    stays = cluster.tenant("stays", 4, "alloc kept 64", "fill kept 7")
    goes = cluster.tenant("goes", 4)
    stays.running(), goes.running()
    kept = slice_ids(cluster)["default/stays/main"]

    before = cluster.daemon_container("plugin")
    cluster.kill(before)
    goes.delete("--wait=false")
    stays.annotate("gpuslice.io/target-memory=6Gi")
    assert stays.ask("alloc a 1024") == "ok"

    eventually(lambda: cluster.sizes() == {"default/stays/main": 6 * GIB}, "the plugin to act")
    eventually(
        lambda: cluster.daemon_container("plugin")["restartCount"] > before["restartCount"],
        "the restart to be counted",
    )
    assert slice_ids(cluster)["default/stays/main"] == kept
    assert stays.ask("check kept 7") == "ok"


@pytest.mark.both_modes
def test_a_restarted_container_has_the_same_slice(cluster):
    pod = cluster.create("phoenix", container("main", 4), restartPolicy="Always").running()
    assert pod.ask("alloc a 3072") == "ok"
    before = slice_ids(cluster)
    pod.crash()
    assert pod.ask("alloc a 3072") == "ok"
    assert slice_ids(cluster) == before


def test_containers_restart_without_the_api_server_and_the_plugin_finds_it_again(cluster):
    load = ("publish weights 8", "fill weights 42", "commit weights")
    pod = cluster.create("phoenix", container("main", 4), restartPolicy="Always").running()
    assert [pod.ask(command) for command in load] == ["ok"] * len(load)
    before = slice_ids(cluster)
    plugin, (main,) = cluster.daemon_container("plugin"), pod.status()["containerStatuses"]

    def crash(uid, status):
        cluster.kill(status)
        log = f"node/pods/*_{uid}/{status['name']}/{status['restartCount'] + 1}.log"
        eventually(lambda: list(cluster.sandbox.logs.glob(log)), f"{status['name']} to restart")

    plugin_pod = cluster.daemon()["metadata"]["uid"]
    cluster.sandbox.script("stop-api-server")
    try:
        crash(plugin_pod, plugin)
        crash(pod.uid, main)
    finally:
        cluster.sandbox.script("start-api-server")
    pod.annotate("gpuslice.io/target-memory=6Gi")
    pod.event("Resized")
    assert slice_ids(cluster) == before
    eventually(lambda: pod.status()["containerStatuses"][0]["restartCount"] == 1, "its status")
    assert [pod.ask("open weights"), pod.ask("check weights 42")] == ["ok", "ok"]
    assert total(cluster.tenant("new", 8).running().ask("info")) == 8 * GIB
