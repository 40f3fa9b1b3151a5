"""A named buffer belongs to its pod: not to a process, a container or a slice."""

import pytest
from cluster import container, total
from harness import GIB, eventually

LOAD = ("publish weights 64", "fill weights 42", "commit weights")


def has_weights(pod, name="main"):
    return pod.ask("open weights", name) == "ok" and pod.ask("check weights 42", name) == "ok"


def load(pod, name="main"):
    assert [pod.ask(command, name) for command in LOAD] == ["ok"] * len(LOAD)


def loader(gib):
    return container("loader", gib, command=["tenant", *LOAD, "publish big 1536", "commit big"])


@pytest.mark.both_modes
def test_it_survives_a_crash_of_its_container_if_committed(cluster):
    pod = cluster.tenant("phoenix", 2, restartPolicy="Always").running()
    load(pod)
    assert pod.ask("publish half 2") == "ok"
    pod.crash()
    assert has_weights(pod)
    assert pod.ask("open half") == "NOT_FOUND"


@pytest.mark.both_modes
def test_it_is_shared_within_the_pod_and_ends_with_it(cluster):
    pod = cluster.create("pair", container("main", 2), container("reader", 1))
    other = cluster.tenant("other", 2)
    load(pod.running())
    assert has_weights(pod, "reader")
    assert other.running().ask("open weights") == "NOT_FOUND"

    other.delete("--wait=false")
    pod.delete()
    eventually(lambda: not cluster.slices(), "the slices to end")
    eventually(
        lambda: all(int(gpu["unaccounted_bytes"]) < 64 << 20 for gpu in cluster.status()["gpus"]),
        "the buffer's memory to return",
    )
    assert cluster.tenant("pair", 2).running().ask("open weights") == "NOT_FOUND"


def test_it_passes_from_an_init_container_and_counts_against_the_next(cluster):
    # With one GPU taken, the two slices could not exist side by side.
    cluster.tenant("ballast", cluster.offered // 2).running()
    pod = cluster.create("warm", container("main", 20), initContainers=[loader(70)]).running()
    assert has_weights(pod)
    assert total(pod.ask("info")) == 20 * GIB
    assert pod.ask(f"alloc a {19 * 1024}") == "CUDA_ERROR_OUT_OF_MEMORY"
    assert pod.ask(f"alloc a {17 * 1024}") == "ok"
    left = {"default/ballast/main", "default/warm/main"}
    eventually(lambda: set(cluster.slices()) == left, "the init container's slice to end")


def test_a_container_too_small_to_inherit_it_is_told_why(cluster):
    pod = cluster.create("cramped", container("main", 1), initContainers=[loader(4)])
    assert "ask for more" in pod.event("SliceImpossible", "named buffers")
    assert cluster.sizes() == {"default/cramped/loader": 4 * GIB}
