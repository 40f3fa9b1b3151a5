"""The files under deploy/ that come from the chart, or go into it."""

import pytest
from harness import ROOT
from kube_sandbox import run

PLATFORMS = ROOT / "deploy/platforms"


@pytest.mark.usefixtures("helm")
def test_the_plain_manifests_are_current():
    saved = (ROOT / "deploy/gpuslice.yaml").read_text()
    mend = "run: scripts/render-manifests > deploy/gpuslice.yaml"
    assert run(ROOT / "scripts/render-manifests") == saved, mend


def test_the_gpu_operator_can_send_both_daemonsets_away(render):
    objects = render(PLATFORMS / "gpu-operator-values.yaml")
    for name in ("gpuslice", "gpuslice-keeper"):
        assert objects[f"DaemonSet/{name}"]["spec"]["template"]["spec"]["nodeSelector"] == {
            "gpuslice.io/enabled": "true",
            "nvidia.com/gpu.deploy.client": "true",
        }


def test_on_gke_the_driver_and_the_state_are_where_programs_may_run(pod):
    _, plugin = pod(PLATFORMS / "gke-values.yaml")["containers"]
    assert "--driver-root=/home/kubernetes/bin/nvidia" in plugin["args"]
    assert "--state-dir=/home/kubernetes/bin/gpuslice" in plugin["args"]


def test_on_openshift_both_daemonsets_may_use_the_host(render):
    objects = render(PLATFORMS / "selinux-values.yaml", "--api-versions=security.openshift.io/v1")
    assert ["privileged"] in [
        r.get("resourceNames") for r in objects["ClusterRole/gpuslice"]["rules"]
    ]
    for name in ("gpuslice", "gpuslice-keeper"):
        spec = objects[f"DaemonSet/{name}"]["spec"]["template"]["spec"]
        assert spec["serviceAccountName"] == "gpuslice"
        assert spec["securityContext"]["seLinuxOptions"]["type"] == "spc_t"
