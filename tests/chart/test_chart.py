"""What the Helm chart renders."""

import re

import pytest

EVERYTHING = ",".join(
    f"metrics.{part}.enabled=true" for part in ("serviceMonitor", "prometheusRule", "dashboard")
)


def policies(objects):
    prefix = "ValidatingAdmissionPolicy/gpuslice-"
    return {name.removeprefix(prefix) for name in objects if name.startswith(prefix)}


def host_paths(pod, container):
    """Returns the host path that the container has at each mount point."""
    paths = {v["name"]: v["hostPath"]["path"] for v in pod["volumes"] if "hostPath" in v}
    return {m["mountPath"]: paths.get(m["name"]) for m in container["volumeMounts"]}


@pytest.mark.parametrize("settings", [(), ("simulate=2x80Gi", EVERYTHING)])
def test_lint(helm, settings):
    done = helm("lint", *settings)
    assert done.returncode == 0, done.stdout


def test_real_gpus_are_taken_only_on_nodes_that_opt_in(pod):
    assert pod("nodeSelector.pool=a")["nodeSelector"] == {
        "gpuslice.io/enabled": "true",
        "pool": "a",
    }
    assert pod("domain=example.com")["nodeSelector"] == {"example.com/enabled": "true"}
    assert "nodeSelector" not in pod("requireNodeLabel=false")
    assert "nodeSelector" not in pod("simulate=2x80Gi")


def test_an_upgrade_never_runs_two_plugins_on_a_node(render):
    strategy = render("maxUnavailable=20%")["DaemonSet/gpuslice"]["spec"]["updateStrategy"]
    assert strategy["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": "20%"}


def test_the_role_can_only_do_the_plugins_work(render):
    objects = render()
    rules = objects["ClusterRole/gpuslice"]["rules"]
    assert {(*rule["resources"], *rule["verbs"]) for rule in rules} == {
        ("pods", "list", "watch", "patch"),
        ("events", "create"),
        ("pods/eviction", "create"),
        ("nodes", "get", "patch"),
        ("resourcequotas", "list", "patch"),
        ("jobs", "get"),
        ("poddisruptionbudgets", "list"),
    }
    assert objects["ClusterRoleBinding/gpuslice"]["subjects"] == [
        {"kind": "ServiceAccount", "name": "gpuslice", "namespace": "system"}
    ]


@pytest.mark.parametrize("growth", ["growth.burst=true", "growth.maxFactor=1"])
def test_the_rights_for_eviction_and_quotas_go_with_their_features(render, growth):
    objects = render("eviction.afterSeconds=0", growth)
    rules = objects["ClusterRole/gpuslice"]["rules"]
    assert {name for rule in rules for name in rule["resources"]} == {"pods", "events", "nodes"}
    assert policies(objects) == {"mistakes", "plugin"}


@pytest.mark.parametrize(
    "setting",
    [
        "--kube-version=1.29.5",
        "--api-versions=v1/Pod",  # A cluster that serves other kinds, and not that one.
        "admissionPolicies=false",
    ],
)
def test_a_cluster_without_admission_policies_gets_all_the_rest(render, setting):
    assert policies(render()) == {"mistakes", "quota", "plugin", "label", "eviction"}
    assert set(render(setting)) == {name for name in render() if "AdmissionPolicy" not in name}


def test_our_pods_tolerate_our_taint_whatever_the_operator_sets(render):
    objects = render("domain=example.com,tolerations=null")
    for name in ("DaemonSet/gpuslice", "DaemonSet/gpuslice-keeper", "Job/gpuslice-cleanup"):
        assert objects[name]["spec"]["template"]["spec"]["tolerations"] == [
            {"key": "example.com/unavailable", "operator": "Exists"}
        ]


def test_the_keeper_has_only_the_state_directory_and_is_not_upgraded(render):
    keeper = render("host.stateDir=/s")["DaemonSet/gpuslice-keeper"]["spec"]
    assert keeper["updateStrategy"] == {"type": "OnDelete"}
    spec = keeper["template"]["spec"]
    (container,) = spec["containers"]
    assert host_paths(spec, container) == {"/s": "/s"}
    assert container["args"] == ["--state-dir=/s"]
    assert "--state-dir=/s" in container["livenessProbe"]["exec"]["command"]
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert spec["automountServiceAccountToken"] is False
    assert spec.keys().isdisjoint({"hostPID", "hostNetwork", "serviceAccountName"})


def test_the_keeper_goes_wherever_the_agent_does(render):
    objects = render(
        "nodeSelector.pool=a,priorityClassName=high,imagePullSecrets[0].name=secret",
        "tolerations[0].operator=Exists,podLabels.team=ml,podAnnotations.note=hello",
        "affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution[0].weight=1",
    )
    agent, keeper = (
        objects[f"DaemonSet/{name}"]["spec"]["template"] for name in ("gpuslice", "gpuslice-keeper")
    )
    for key in ("nodeSelector", "priorityClassName", "imagePullSecrets", "tolerations", "affinity"):
        assert agent["spec"][key] == keeper["spec"][key]
    for template in (agent, keeper):
        assert template["metadata"]["labels"]["team"] == "ml"
        assert template["metadata"]["annotations"]["note"] == "hello"


def test_each_selector_finds_only_its_own_pods(render):
    objects = render("nameOverride=other,fullnameOverride=x")
    pods = {"test": objects["Pod/x-test"]["metadata"]["labels"]} | {
        name: objects[f"DaemonSet/{name}"]["spec"]["template"]["metadata"]["labels"]
        for name in ("x", "x-keeper")
    }

    def selected(selector):
        return [name for name, labels in pods.items() if selector.items() <= labels.items()]

    for name in ("x", "x-keeper"):
        assert selected(objects[f"DaemonSet/{name}"]["spec"]["selector"]["matchLabels"]) == [name]
    assert selected(objects["Service/x-metrics"]["spec"]["selector"]) == ["x"]


def test_a_long_name_leaves_every_object_a_valid_name_of_its_own(render):
    objects = render(EVERYTHING, f"fullnameOverride={'a' * 70}")
    assert len(objects) == len(render(EVERYTHING))
    assert max(len(item["metadata"]["name"]) for item in objects.values()) <= 63


@pytest.mark.parametrize(
    ("settings", "image"),
    [
        ("image.repository=host:5000/team/gpuslice,image.tag=7", "host:5000/team/gpuslice:7"),
        (f"image.tag=7,image.digest=sha256:{'0' * 64}", f"gpuslice@sha256:{'0' * 64}"),
    ],
)
def test_every_container_has_the_image(helm, settings, image):
    assert re.findall(r'image: "(.*)"', helm("template", settings).stdout) == [image] * 6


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
    paths = host_paths(spec, plugin)
    assert paths["/var/lib/kubelet/pod-resources"] == "/k/pod-resources"
    assert paths["/var/lib/kubelet/device-plugins"] == "/var/lib/kubelet/device-plugins"


def test_selinux_gets_a_type_for_the_pods_and_one_for_the_state_directory(pod):
    assert {"securityContext", "initContainers"}.isdisjoint(pod())
    spec = pod("selinux.type= SPC_T", "selinux.fileType=container_file_t")
    assert spec["securityContext"]["seLinuxOptions"]["type"] == "spc_t"
    (relabel,) = spec["initContainers"]
    assert relabel["command"][-2:] == ["container_file_t", "/var/lib/gpuslice"]


@pytest.mark.parametrize("state", ["/var/lib/gpuslice", "/var/lib/gpuslice/a", "/data"])
def test_the_gpuslice_command_finds_any_state_directory(pod, state):
    spec = pod(f"host.stateDir={state}")
    for container in spec["containers"]:
        paths = host_paths(spec, container)
        assert paths["/var/lib/gpuslice"] == paths[state] == state
        assert len(paths) == len(container["volumeMounts"])


def test_a_busy_node_gives_the_keeper_as_much_cpu_as_the_agent(render):
    def millicores(name):
        spec = render()[f"DaemonSet/{name}"]["spec"]["template"]["spec"]
        return int(spec["containers"][0]["resources"]["requests"]["cpu"].removesuffix("m"))

    assert millicores("gpuslice-keeper") >= millicores("gpuslice")


def test_imex_channels_are_given_only_as_the_values_say(pod):
    def flags(*settings):
        return [flag for flag in pod(*settings)["containers"][0]["args"] if "imex" in flag]

    assert flags() == []
    assert flags("agent.imexNamespaces.training=5,agent.imexNamespaces.serving=0") == [
        "--imex-namespaces=serving=0,training=5"
    ]


def test_settings_become_flags_and_probes_follow_the_ports(pod):
    agent, plugin = pod(
        "growth.maxFactor=1.5,growth.reserve=4Gi,agent.gpus={0,GPU-ab},agent.imexChannels=0-7",
        "agent.headroom=1G,agent.overLimit=report,agent.port=2000,plugin.port=2001",
        "placement=spread,health.recoverySeconds=5,health.ignoreXids={94,95}",
        "eviction.afterSeconds=0,growth.burst=true",
    )["containers"]
    assert {
        "--growth-reserve=4Gi",
        "--only-gpus=0,GPU-ab",
        "--imex-channels=0-7",
        "--headroom=1Gi",
        "--over-limit=report",
        "--placement=spread",
        "--recovery-seconds=5",
        "--ignore-xids=94,95",
        "--metrics-address=:2000",
    } <= set(agent["args"])
    assert {"--max-factor=1.5", "--health-address=:2001"} <= set(plugin["args"])
    assert {"--evict-after-seconds=0", "--burst"} <= set(plugin["args"])
    assert "--node-selector=gpuslice.io/enabled=true" in plugin["args"]
    for container, number in [(agent, 2000), (plugin, 2001)]:
        (port,) = container["ports"]
        assert port["containerPort"] == number
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert container[probe]["httpGet"]["port"] == port["name"]


def test_dra_mode_has_the_one_line_request_only_where_the_cluster_can_mutate(render):
    def kinds(version):
        objects = render("mode= DRA", f"--kube-version={version}")
        assert "--mode=dra" in str(objects) and "pods/eviction" not in str(objects)
        return {item["kind"] for item in objects.values()}

    assert "DeviceClass" in kinds("1.35.0")
    only_newer = {"MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding", "Deployment"}
    assert kinds("1.36.0") - kinds("1.35.0") == only_newer
