"""The plugin with a kubelet that has no API server. tests/gpu/test_pod.py uses the same node."""

from harness import BUILD, GIB, eventually
from standalone_node import standalone_node

TENANT = BUILD / "testbin/tenant"


def test_static_pods_get_slices_and_give_them_back():
    with standalone_node("--simulate", "1x80Gi") as node, node.logs_on_failure():
        node.start("stays", 4, TENANT, "alloc a 1024", "hold")
        node.start("ends", 10, TENANT, "info", "alloc a 4096", "alloc b 8192", "alloc c 1024")
        node.await_start("ends")
        info, *allocations = node.result("ends")
        assert info.startswith(f"info: total={10 * GIB} ")
        assert allocations == [
            "alloc a 4096: ok",
            "alloc b 8192: CUDA_ERROR_OUT_OF_MEMORY",
            "alloc c 1024: ok",
        ]
        eventually(lambda: node.output("stays") == ["alloc a 1024: ok"], "the other pod to run")
        eventually(
            lambda: list(node.slices()) == ["default/stays-sandbox/main"], "one slice to be left"
        )
        node.remove("stays")
        eventually(lambda: not node.slices(), "no slice to be left")
