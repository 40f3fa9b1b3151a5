"""What the Helm chart renders, and which values it refuses."""

import re
import shutil
import subprocess

import pytest
import yaml
from harness import ROOT

CHART = ROOT / "helm/gpuslice"


@pytest.fixture(scope="module")
def helm():
    program = shutil.which("helm", path=ROOT / ".deps/lint/bin") or shutil.which("helm")
    if program is None:
        pytest.skip("helm is not installed; run scripts/install-deps lint")

    def run(verb, *settings):
        flags = [f"--set={setting}" for setting in settings]
        flags += ["--strict"] if verb == "lint" else ["--name-template=gpuslice", "-n", "system"]
        return subprocess.run([program, verb, CHART, *flags], capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def render(helm):
    def objects(*settings):
        done = helm("template", *settings)
        assert done.returncode == 0, done.stderr
        return {item["kind"]: item for item in yaml.safe_load_all(done.stdout)}

    return objects


@pytest.fixture(scope="module")
def pod(render):
    return lambda *settings: render(*settings)["DaemonSet"]["spec"]["template"]["spec"]


def host_paths(pod, container):
    """Returns the host path that the container has at each mount point."""
    paths = {v["name"]: v["hostPath"]["path"] for v in pod["volumes"] if "hostPath" in v}
    return {m["mountPath"]: paths.get(m["name"]) for m in container["volumeMounts"]}


@pytest.mark.parametrize("settings", [(), ("simulate=2x80Gi",)])
def test_lint(helm, settings):
    done = helm("lint", *settings)
    assert done.returncode == 0, done.stdout


def test_the_chart_has_the_projects_version():
    (version,) = re.findall(r"gpuslice VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_real_gpus_are_taken_only_on_nodes_that_opt_in(pod):
    assert pod("nodeSelector.pool=a")["nodeSelector"] == {
        "gpuslice.io/enabled": "true",
        "pool": "a",
    }
    assert pod("domain=example.com")["nodeSelector"] == {"example.com/enabled": "true"}
    assert "nodeSelector" not in pod("requireNodeLabel=false")
    assert "nodeSelector" not in pod("simulate=2x80Gi")


def test_an_upgrade_never_runs_two_plugins_on_a_node(render):
    strategy = render("maxUnavailable=20%")["DaemonSet"]["spec"]["updateStrategy"]
    assert strategy["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": "20%"}


def test_the_role_can_only_do_the_plugins_work(render):
    objects = render()
    rules = objects["ClusterRole"]["rules"]
    assert {(*rule["resources"], *rule["verbs"]) for rule in rules} == {
        ("pods", "list", "watch"),
        ("events", "create"),
        ("pods/eviction", "create"),
        ("nodes", "get"),
        ("jobs", "get"),
    }
    assert objects["ClusterRoleBinding"]["subjects"] == [
        {"kind": "ServiceAccount", "name": "gpuslice", "namespace": "system"}
    ]


def test_only_the_agent_is_privileged_and_only_the_plugin_has_a_token(pod):
    spec = pod()
    agent, plugin = spec["containers"]
    assert agent["securityContext"]["privileged"]
    assert plugin["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert spec["automountServiceAccountToken"] is False
    assert None not in host_paths(spec, agent).values()


def test_a_simulation_touches_neither_driver_nor_devices(pod):
    spec = pod("simulate=2x80Gi")
    agent, _ = spec["containers"]
    assert "--simulate=2x80Gi" in agent["args"]
    assert "privileged" not in agent["securityContext"]
    assert {volume["name"] for volume in spec["volumes"]}.isdisjoint({"driver", "dev"})
    assert not [arg for arg in pod()["containers"][0]["args"] if "simulate" in arg]


def test_host_paths_agree_with_the_flags(pod):
    spec = pod("host.driverRoot=/run/nvidia/driver/", "host.stateDir=/s", "host.kubeletDir=/k")
    agent, plugin = spec["containers"]
    assert {"--driver-root=/host/run/nvidia/driver", "--state-dir=/s"} <= set(agent["args"])
    assert {"--driver-root=/run/nvidia/driver", "--host-root=/host"} <= set(plugin["args"])
    for container in (agent, plugin):
        assert host_paths(spec, container)["/host/run/nvidia/driver"] == "/run/nvidia/driver"
        assert host_paths(spec, container)["/s"] == "/s"
    assert host_paths(spec, plugin)["/var/lib/kubelet/device-plugins"] == "/k/device-plugins"


def test_settings_become_flags_and_probes_follow_the_ports(pod):
    agent, plugin = pod(
        "growth.maxFactor=1.5,growth.reserve=4Gi,agent.gpus={0,GPU-ab},agent.imexChannels=0-7",
        "agent.headroom=1G,agent.overLimit=report,agent.port=2000,plugin.port=2001",
    )["containers"]
    assert {
        "--growth-reserve=4Gi",
        "--only-gpus=0,GPU-ab",
        "--imex-channels=0-7",
        "--headroom=1Gi",
        "--over-limit=report",
        "--metrics-address=:2000",
    } <= set(agent["args"])
    assert {"--max-factor=1.5", "--health-address=:2001"} <= set(plugin["args"])
    for container, number in [(agent, 2000), (plugin, 2001)]:
        (port,) = container["ports"]
        assert port["containerPort"] == number
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert container[probe]["httpGet"]["port"] == port["name"]


@pytest.mark.parametrize(
    "setting",
    [
        "simulate=lots",
        "simulat=2x80Gi",
        "domain=Not_A_Domain",
        "growth.maxFactor=0.5",
        "growth.maxFactor=0",
        "growth.reserve=4",
        "agent.overLimit=ignore",
        "agent.imexChannels=all",
        "host.stateDir=relative",
        "plugin.port=9410",
        "maxUnavailable=0",
    ],
)
def test_a_bad_value_is_refused_by_name(helm, setting):
    done = helm("template", setting)
    assert done.returncode != 0
    assert setting.split("=")[0].split(".")[-1] in done.stderr
