"""Running pods keep their slices while the things around them restart."""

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
    assert total(cluster.tenant("new", 8).running().ask("info")) == 8 * GIB
    assert slice_ids(cluster)["default/stays/main"] == kept
    assert stays.ask("check kept 7") == "ok"


def test_a_kubelet_restart_changes_nothing(cluster):
    pod = cluster.tenant("stays", 4, "alloc kept 64", "fill kept 7").running()
    before = slice_ids(cluster)

    def sockets():
        names = cluster.sandbox.run("ls", "/var/lib/kubelet/device-plugins").split()
        return {name for name in names if name.startswith("gpuslice.io_")}

    earlier = sockets()
    cluster.sandbox.script("restart-kubelet")
    eventually(lambda: sockets() - earlier, "the plugin to register again")
    new = cluster.tenant("new", 8).running()
    assert total(new.ask("info")) == 8 * GIB
    assert pod.ask("check kept 7") == "ok"
    new.delete()
    eventually(lambda: slice_ids(cluster) == before, "only the new pod's slice to end")
    assert not cluster.slices()["default/stays/main"].get("ending")


def test_a_restarted_container_has_the_same_slice(cluster):
    pod = cluster.create("phoenix", container("main", 4), restartPolicy="Always").running()
    assert pod.ask("alloc a 3072") == "ok"
    before = slice_ids(cluster)
    pod.crash()
    assert pod.ask("alloc a 3072") == "ok"
    assert slice_ids(cluster) == before


def test_a_force_deleted_pod_is_replaced_under_the_same_name(cluster):
    old = cluster.tenant("same-name", 4).running()
    assert old.ask("alloc a 3072") == "ok"
    old.delete("--force", "--grace-period=0")
    new = cluster.tenant("same-name", 4).running()
    assert new.ask("alloc a 3072") == "ok"
    eventually(
        lambda: [s["spec"]["group"] for s in cluster.slices().values()] == [new.uid],
        "the old slice to end",
    )
