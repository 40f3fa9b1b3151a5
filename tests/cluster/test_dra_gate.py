"""The DRA driver on a cluster of its own, which has Kubernetes' default feature gates."""

import json

import api_server
from cluster import CHART, KUBELET_DIR, USUAL_VALUES, Cluster
from harness import eventually
from kube_sandbox import Sandbox


def test_without_consumable_capacity_nothing_is_offered_and_the_gate_is_named(image_archive):
    flags = [f"--set-json={k}={json.dumps(v)}" for k, v in (USUAL_VALUES | {"mode": "dra"}).items()]
    with Sandbox(kubelet_dir=KUBELET_DIR) as sandbox, api_server.connect(sandbox) as api:
        sandbox.script("load-image", image_archive)
        cluster = Cluster(sandbox, api)
        cluster.helm("install", CHART, "--create-namespace", *flags)
        cluster.kubectl("label", "--overwrite", "node", "sandbox", "gpuslice.io/enabled=true")
        (event,) = eventually(lambda: cluster.events("default", reason="NotPublished"), "an Event")
        assert "DRAConsumableCapacity is off" in event
        assert cluster.devices() == []
