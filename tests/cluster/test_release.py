"""The release as an operator meets it: its notes, its test, its rights, upgrade and removal."""

import json
import re

import pytest
from cluster import CHART, STATE, container
from harness import GIB, eventually


def test_the_commands_in_the_notes_work(cluster):
    notes = cluster.sandbox.run("helm", "get", "notes", "gpuslice", "-n", "gpuslice")
    commands = re.findall(r"(?ms)^kubectl apply .*?^END$|^  (?:helm|kubectl) [^\n]*", notes)
    test, doctor, create, status, delete = commands

    def run(command):
        return cluster.sandbox.run("sh", "-c", command)

    try:
        assert "The slice has 2 GiB, holds data, and refuses more." in run(test)
        run(doctor)
        run(create)
        eventually(lambda: "gpuslice/first-slice/main" in run(status), "the first pod's slice")
        cluster.kubectl("wait", "-n", "gpuslice", "pod/first-slice", "--for=condition=Ready")
        logs = ("logs", "-n", "gpuslice", "first-slice")
        eventually(lambda: "alloc a 512: ok" in cluster.kubectl(*logs), "its allocation")
        run(delete)
    finally:
        pods = ("first-slice", "gpuslice-test")
        cluster.kubectl("delete", "pods", "-n", "gpuslice", "--ignore-not-found", *pods)


def test_the_test_pod_fails_in_a_slice_of_the_wrong_size(cluster):
    rendered = cluster.helm("template", CHART, "--show-only=templates/tests/slice.yaml")
    pod = json.loads(cluster.kubectl("create", "--dry-run=client", "-ojson", "-f-", input=rendered))
    command = pod["spec"]["containers"][0]["command"]
    main = container("main", 4, image="localhost/gpuslice:test", command=command)
    assert cluster.create("wrong", main).reaches("Failed").logs()[-1].startswith("FAILED: expected")


def test_a_tenant_cannot_reach_the_agents_or_the_keepers_socket(cluster):
    sockets = [f"{STATE}/agent.sock", f"{STATE}/keeper.sock"]
    assert cluster.sandbox.run("stat", "-c", "%U %a", *sockets) == "root 600\n" * 2

    # In the project's own image, so that it has their clients.
    main = container("main", 1, image="localhost/gpuslice:test", command=["sleep", "inf"])
    pod = cluster.create("root", main).running()
    assert pod.exec("id", "-u") == "0\n"
    found = pod.exec("find", "/", "-path", "/proc", "-prune", "-o", "-type", "s", "-print")
    assert found == "/run/gpuslice/slice/socket\n"
    for directory in (STATE, "/run/gpuslice/slice/../..", f"/proc/1/root{STATE}"):
        for client in ("gpuslice status", "gpuslice-keeper --check"):
            script = f'{client} --state-dir "$0" >/dev/null 2>&1; echo $?'
            assert pod.exec("sh", "-c", script, directory) == "1\n", (client, directory)
    cluster.in_agent("gpuslice-keeper", "--check")


def test_the_plugin_has_only_the_rights_that_it_uses(cluster):
    def rights(account):
        who = f"--as=system:serviceaccount:gpuslice:{account}"
        table = cluster.kubectl("auth", "can-i", "--list", "--no-headers", who)
        return {" ".join(line.replace("[]", "").split()) for line in table.splitlines()}

    assert rights("gpuslice") - rights("default") == {
        "events [create]",
        "jobs.batch [get]",
        "nodes [get]",
        "pods [list watch]",
        "pods/eviction [create]",
    }


def test_an_upgrade_spares_the_keeper_and_an_uninstall_frees_every_gpu(cluster):
    def free_memory():
        return [int(free) for free in cluster.sim_control("free").split()]

    loader = container("loader", 8, command=["tenant", "publish w 64", "fill w 42", "commit w"])
    pod = cluster.create("stays", container("main", 8), initContainers=[loader]).running()
    keeper = cluster.daemon_container("keeper")

    cluster.upgrade({"image.tag": "next"}, "--wait=legacy")
    assert cluster.daemon()["spec"]["containers"][0]["image"] == "localhost/gpuslice:next"
    assert cluster.daemon_container("keeper") == keeper
    assert [pod.ask("open w"), pod.ask("check w 42")] == ["ok", "ok"]
    assert max(free_memory()) < 2 * GIB

    cluster.uninstall()
    assert pod.ask("check w 42") == "ok"
    pod.delete()
    first, second = free_memory()
    assert first == second > 79 * GIB
    assert not cluster.sandbox.run("ls", f"{STATE}/sim/machine/memory")
