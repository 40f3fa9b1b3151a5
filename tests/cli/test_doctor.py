"""`gpuslice doctor` finds each fault, says how to mend it, and changes nothing."""

import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from fake_node import CONTAINERD, OURS, PLUGINS, Report
from harness import BUILD, GPUSLICE, ROOT, eventually
from isolation import run_isolated

CRI_1 = 'version = 2\n[plugins."io.containerd.grpc.v1.cri"]\n'
CRI_2 = "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\n"


def test_a_workstation_needs_only_the_driver(node):
    node.driver()
    report = node.doctor()
    assert report.status == 0
    assert report.verdicts() == {"host": "ok", "driver": "ok", "vmm": "ok"} | dict.fromkeys(
        ["imex", "agent", "keeper", "kubelet", "plugin", "rivals", "cdi"], "skip"
    )
    report.expect("vmm", "ok", "2 x ")
    report.expect("imex", "skip", "POSIX fds", "mknod")


def test_it_makes_no_context_takes_no_memory_and_writes_no_file(node):
    def files():
        ours = (path for path in node.root.rglob("*") if "machine" not in path.parts)
        return {path: path.is_file() and path.stat().st_mtime_ns for path in ours}

    node.driver()
    node.kubelet()
    node.containerd("2", CRI_2)
    node.path("tmp/x")
    before = files()
    node.doctor().expect("vmm", "ok")
    node.doctor("--simulate", "1x8Gi").expect("driver", "ok", "simulated")
    assert files() == before
    assert int(node.sim("calls", "cuInit")) == 1
    for call in ("cuCtxCreate", "cuDevicePrimaryCtxRetain", "cuMemCreate"):
        assert int(node.sim("calls", call)) == 0


@pytest.mark.parametrize(
    ("spec", "check", "verdict", "parts"),
    [
        ("1x8Gi,imex=3", "imex", "ok", ["3 channels"]),
        ("1x8Gi,nodriver", "driver", "FAIL", ["doesn't answer", "-> check that nvidia-smi"]),
        ("0x8Gi", "driver", "FAIL", ["sees no GPU"]),
        ("1x8Gi,novmm", "vmm", "FAIL", ["virtual memory management", "-> use a Pascal"]),
        ("1x8Gi,mig", "vmm", "FAIL", ["MIG mode", "-mig 0"]),
        ("1x8Gi,integrated", "vmm", "FAIL", ["is integrated", "-> limit the pods'"]),
        ("1x8Gi,exclusive", "vmm", "FAIL", ["compute mode", "-c DEFAULT"]),
        ("1x8Gi,numa", "vmm", "warn", ["is a NUMA node", "NVreg_CoherentGPUMemoryMode"]),
        ("2x80", "driver", "FAIL", ["--simulate", "80"]),
    ],
)
def test_simulated_machines(node, spec, check, verdict, parts):
    node.doctor("--simulate", spec).expect(check, verdict, *parts)


def test_a_gpu_that_is_left_out_is_a_warning(node):
    node.driver()
    node.sim("fail", "nvmlDeviceGetMinorNumber", "999")
    node.doctor().expect("vmm", "warn", "GPU 0", "-> check nvidia-smi")


def test_a_running_agents_warnings_are_shown(node, start_agent):
    agent = start_agent("--simulate", "1x8Gi,numa")
    assert "is a NUMA node" in agent.log()
    node.doctor("--state-dir", agent.state).expect("vmm", "warn", "is a NUMA node")


def test_gvisor(node):
    node.write("proc/version", "Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016\n")
    node.doctor().expect("host", "warn", "gVisor", "-> run the agent")


@pytest.mark.parametrize(("mode", "verdict"), [("0", "ok"), ("1", "warn")])
def test_selinux(node, mode, verdict):
    node.kubelet()
    node.write("sys/fs/selinux/enforce", mode)
    node.doctor().expect("host", verdict, "SELinux")


def test_a_default_runtime_with_a_kernel_of_its_own(node):
    node.kubelet()
    section = '[plugins."io.containerd.cri.v1.runtime".containerd]'
    node.containerd("2", f'version = 3\n{section}\ndefault_runtime_name = "kata-qemu"')
    node.doctor().expect("cdi", "FAIL", "kata-qemu", "-> make runc the default")


@pytest.mark.parametrize(
    "directory",
    ["", f"usr/lib/{platform.machine()}-linux-gnu/nvidia/current", "usr/lib/nvidia/tesla", "opt/x"],
)
def test_the_driver_is_found_where_the_container_toolkit_finds_it(node, directory):
    node.driver()
    shutil.move(node.root / "usr/lib64", node.root / "moved")
    (node.root / directory).mkdir(parents=True, exist_ok=True)
    shutil.copytree(node.root / "moved/dev", node.root / directory / "dev", dirs_exist_ok=True)
    for name in ("libcuda.so.1", "libnvidia-ml.so.1", "machine"):
        shutil.move(node.root / "moved" / name, node.root / directory)
    if directory == "opt/x":
        node.doctor().expect("driver", "FAIL", "no libcuda.so.1")
        node.path("etc/ld.so.cache")
        subprocess.run(["/sbin/ldconfig", "-r", node.root, "/opt/x"], check=True)
    node.doctor().expect("vmm", "ok", "2 x ")


def test_imex_channels_under_a_driver_containers_root_are_given_out(node, start_agent):
    node.driver("1x8Gi,imex=2", under="driver")
    node.write("driver/dev/nvidia-caps-imex-channels/channel1")
    agent = start_agent("--driver-root", node.root / "driver", "--imex-channels", "1")
    tenant = agent.run("--name fabric --memory 1Gi --handle-type fabric", "cat")
    tenant.send("started")
    assert tenant.line() == "started"
    assert agent.slice("fabric")["imex_channel"] == 1


def test_no_driver(node):
    node.doctor().expect("driver", "FAIL", "no libcuda.so.1", "install", "--simulate")


def test_a_driver_under_another_root(node):
    node.driver(under="run/nvidia/driver")
    node.doctor().expect("driver", "FAIL", "is under /run/nvidia/driver", "host.driverRoot")
    node.doctor("--driver-root", "/run/nvidia/driver").expect("driver", "ok")


def test_an_old_driver(node):
    node.driver(version="470.82.01")
    node.doctor().expect("driver", "FAIL", "470.82.01 is too old", "R525")


@pytest.mark.parametrize(("installed", "verdict"), [("580.1.2", "ok"), ("590.3", "FAIL")])
def test_libraries_must_match_the_loaded_module(node, installed, verdict):
    node.driver()
    link = node.root / "usr/lib64/libcuda.so.1"
    link.symlink_to(link.rename(link.with_name(f"libcuda.so.{installed}")).name)
    parts = ["580.1.2", "590.3", "gpuslice drain"] if verdict == "FAIL" else []
    node.doctor().expect("driver", verdict, *parts)


@pytest.mark.parametrize("device", ["nvidiactl", "nvidia-uvm"])
def test_the_driver_is_not_asked_to_load_a_missing_module(node, device):
    node.driver()
    (node.root / "dev" / device).unlink()
    node.doctor().expect("driver", "FAIL", f"no /dev/{device}", "nvidia-modprobe")
    assert int(node.sim("calls", "cuInit")) == int(node.sim("calls", "nvmlInit")) == 0


def test_a_healthy_node_and_then_its_keeper_a_gpu_and_its_agent_fail(node, start_agent):
    node.driver("2x16Gi")
    node.kubelet()
    node.containerd("1.7", CRI_1 + "enable_cdi = true")
    node.write("dev/nvidia-caps-imex-channels/channel1")
    agent = start_agent("--driver-root", node.root)
    flags = ("--state-dir", agent.state)
    agent.start_keeper()
    eventually(lambda: agent.status()["keeper"], "the keeper")
    report = node.doctor(*flags)
    assert set(report.verdicts().values()) == {"ok"}, report.text
    report.expect("plugin", "ok", "3 of gpuslice.io/memory-gib")
    assert int(node.sim("calls", "cuInit")) == 1  # The agent's.

    agent.keeper.kill()
    eventually(lambda: not agent.status()["keeper"], "the keeper to be missed")
    node.doctor(*flags).expect("keeper", "warn", "named buffers", "start gpuslice-keeper")

    node.sim("xid", "1", "48")
    eventually(lambda: agent.status()["gpus"][1]["fault"], "the fault")
    uuid = node.sim("uuid", "1").strip()
    node.doctor(*flags).expect("agent", "FAIL", f"{uuid} is unhealthy", "48", f"reset -i {uuid}")

    agent.daemon.kill()
    node.doctor(*flags).expect("agent", "FAIL", "none is running", "kubectl logs")


def test_a_workstations_agent_that_crashed(node, start_agent):
    agent = start_agent("--simulate", "1x8Gi,imex=2")
    report = node.doctor("--state-dir", agent.state)
    report.expect("driver", "ok", "simulated")
    report.expect("imex", "ok", "2 channels")
    agent.daemon.kill()
    node.doctor("--state-dir", agent.state).expect("agent", "FAIL", "didn't stop cleanly")


@pytest.mark.parametrize("directory", ["device-plugins", "pod-resources"])
def test_a_kubelet_socket_that_does_not_answer(node, directory):
    node.kubelet()
    node.sockets[f"var/lib/kubelet/{directory}/kubelet.sock"].close()
    node.doctor().expect("kubelet", "FAIL", f"{directory}/kubelet.sock", "start the kubelet")


def test_a_kubelet_in_a_container_does_not_make_this_machine_a_node(node):
    node.process("/usr/bin/kubelet")
    report = node.doctor()
    report.expect("kubelet", "warn", "in a container")
    report.expect("agent", "skip")


def test_a_kubelet_in_another_directory(node):
    node.process("/usr/bin/kubelet", "--root-dir=/data/kubelet")
    node.listen(f"{PLUGINS}/kubelet.sock")
    node.listen("data/kubelet/pod-resources/kubelet.sock")
    node.doctor().expect("kubelet", "FAIL", "/data/kubelet", "host.kubeletDir")
    report = node.doctor("--kubelet-dir", "/data/kubelet")
    report.expect("kubelet", "ok")
    report.expect("plugin", "FAIL", "isn't registered", "install the chart")


@pytest.mark.parametrize("text", ["", "{", "[]", '{"Data": {"RegisteredDevices": 1}}'])
def test_a_damaged_checkpoint(node, text):
    node.kubelet()
    node.write(f"{PLUGINS}/kubelet_internal_checkpoint", text)
    node.doctor().expect("kubelet", "FAIL", "damaged")


def test_a_plugin_that_has_died(node):
    node.kubelet()
    node.sockets[f"{PLUGINS}/gpuslice.io_0123abcd.sock"].close()
    node.doctor().expect("plugin", "FAIL", "-c plugin")


@pytest.mark.parametrize(
    ("socket", "resource", "verdict"),
    [
        ("nvidia-gpu.sock", "nvidia.com/gpu", "FAIL"),
        ("nvidiaGPU-1700000000.sock", "nvidia.com/gpu", "FAIL"),
        ("aliyungpushare.sock", "aliyun.com/gpu-mem", "FAIL"),
        ("../plugins_registry/gpu.nvidia.com-reg.sock", "example.com/other", "FAIL"),
        ("other.sock", "nvidia.com/mig-1g.10gb", "warn"),
        ("amd.com_gpu", "amd.com/gpu", "ok"),
        ("nvidia.com_hostdev.sock", "nvidia.com/hostdev", "ok"),
        ("gpu.example.com_0123abcd.sock", "gpu.example.com/memory-gib", "ok"),
    ],
)
def test_other_device_plugins(node, socket, resource, verdict):
    node.kubelet()
    node.listen(f"{PLUGINS}/{socket}")
    node.checkpoint({**OURS, resource: ["a"]})
    node.doctor().expect("rivals", verdict)


def test_a_rival_that_is_gone_counts_until_its_pods_are(node):
    node.kubelet()
    node.listen(f"{PLUGINS}/nvidia-gpu.sock")
    node.doctor("--simulate", "1x8Gi").expect("rivals", "warn", "nvidia-gpu.sock")
    node.sockets[f"{PLUGINS}/nvidia-gpu.sock"].close()
    node.checkpoint({**OURS, "nvidia.com/gpu": []}, held=["nvidia.com/gpu"] * 2)
    node.doctor().expect("rivals", "warn", "held by 2 pods")
    node.checkpoint({**OURS, "nvidia.com/gpu": []})
    node.doctor().expect("rivals", "ok")


@pytest.mark.parametrize(
    ("release", "config", "verdict", "part"),
    [
        ("1.6", CRI_1 + "enable_cdi = true", "FAIL", "upgrade it to 1.7"),
        ("1.7", None, "FAIL", "enable_cdi = true"),
        ("1.7", CRI_1 + "# enable_cdi = true", "FAIL", '[plugins."io.containerd.grpc.v1.cri"]'),
        ("1.7", "version = 2\n[plugins.other]\nenable_cdi = true", "FAIL", "turned off"),
        ("1.7", (CRI_1 + "  enable_cdi=true # on\n").replace("\n", "\r\n"), "ok", "/var/run/cdi"),
        ("1.7", "[plugins.cri]\nenable_cdi = true", "ok", ""),
        ("2", None, "ok", ""),
        ("2", CRI_1, "ok", ""),
        ("2", CRI_2 + "enable_cdi = false", "FAIL", '[plugins."io.containerd.cri.v1.runtime"]'),
        ("2", CRI_2 + 'cdi_spec_dirs = ["/run/cdi/"]', "ok", ""),
        ("2", CRI_2 + 'cdi_spec_dirs = ["/etc/cdi"]', "FAIL", "host.cdiDir one of: /etc/cdi"),
        ("2", "\ufeff" + CRI_2 + 'cdi_spec_dirs = ["/é/5%"]', "FAIL", "one of: /é/5%"),
        ("2", CRI_2 + "é = 1", "FAIL", "is not TOML"),
        ("2", CRI_2 + "enable_cdi = yes", "FAIL", "not TOML: line 3"),
        ("2", 'disabled_plugins = ["cri"]', "warn", "neither containerd nor CRI-O"),
        ("unreadable", CRI_1, "warn", "off before version 2"),
        ("unreadable", CRI_2, "ok", ""),
    ],
)
def test_containerd(node, release, config, verdict, part):
    node.kubelet()
    node.containerd(release, config)
    node.doctor().expect("cdi", verdict, part)


@pytest.mark.parametrize(
    ("release", "main", "imported", "verdict", "part"),
    [
        ("1.7", "enable_cdi = false", "enable_cdi = true", "ok", ""),
        # In 1.7 an imported section replaces the main file's, and in 2 it adds to it.
        ("1.7", "enable_cdi = true", "other = 1", "FAIL", "etc/d/a.toml"),
        ("2", "enable_cdi = false", "other = 1", "FAIL", "etc/main.toml"),
    ],
)
def test_containerds_imports(node, release, main, imported, verdict, part):
    node.kubelet()
    node.write("etc/main.toml", 'imports = ["d/*.toml", "/etc/main.toml"]\n' + CRI_1 + main)
    node.write("etc/d/a.toml", CRI_1 + imported)
    node.write("etc/d/b.toml.off", "not TOML")
    node.containerd(release, None, "--config", "/etc/main.toml")
    node.doctor().expect("cdi", verdict, part)


def test_the_containerd_of_k3s_beside_dockers(node):
    node.kubelet()
    node.containerd("1.6", 'disabled_plugins = ["cri"]')
    node.process("containerd    ", program=CONTAINERD["1.7"])
    node.write("var/lib/rancher/k3s/agent/etc/containerd/config.toml", CRI_1 + "enable_cdi = true")
    node.doctor().expect("cdi", "ok")


def test_a_real_containerd_is_recognised(node):
    program = ROOT / ".deps/kube-sandbox/deb/usr/bin/containerd"
    if not program.exists():
        if os.geteuid() != 0 or shutil.which("micromamba") is None:
            pytest.skip("'scripts/install-deps cluster' needs root and micromamba")
        subprocess.run([ROOT / "scripts/install-deps", "cluster"], check=True)
    version = subprocess.check_output([program, "--version"], text=True).split()[2]
    is_2 = not version.lstrip("v").startswith("1.")
    node.kubelet()
    node.containerd("real", CRI_1)
    node.path("usr/bin/containerd").symlink_to(program)
    node.doctor().expect("cdi", "ok" if is_2 else "FAIL", "" if is_2 else "turned off")


def test_crio(node):
    node.kubelet()
    node.process("/usr/bin/crio")
    node.containerd("1.6", None)
    node.doctor().expect("cdi", "ok", "CRI-O")
    node.write("etc/crio/crio.conf.d/10-cdi", '[crio.runtime]\ncdi_spec_dirs = ["/opt/cdi"]')
    node.doctor().expect("cdi", "FAIL", "10-cdi", "restart CRI-O")
    node.doctor("--cdi-dir", "/opt/cdi").expect("cdi", "ok")


@pytest.mark.parametrize("container", ["plugin", "agent"])
@pytest.mark.parametrize("sees_host", [True, False])
def test_in_the_charts_pod(node, container, sees_host):
    node.kubelet()
    node.write("etc/containerd/config.toml", CRI_1 + "enable_cdi = true")
    program = node.path("usr/bin/containerd")
    program.write_bytes(Path(shutil.which("sleep")).read_bytes() + CONTAINERD["1.7"].encode())
    program.chmod(0o755)
    pod = f"{GPUSLICE} doctor" + (f" --host-root {node.root}" if sees_host else "")
    if container == "plugin":
        pod = f"mount --mkdir --bind var/lib/kubelet /var/lib/kubelet; {pod}"
    script = f"""
        {BUILD}/bin/gpuslice-agent --simulate 1x8Gi 2>/dev/null &
        {program} 300 &
        until [[ /proc/$!/exe -ef {program} ]] && {GPUSLICE} status &>/dev/null; do sleep 0.02; done
        KUBERNETES_SERVICE_HOST=x unshare --mount sh -c {shlex.quote(pod)} || exit
    """
    done = run_isolated(script, node.root)
    report = Report(done.returncode, done.stdout)
    assert report.status == 0, report.text
    report.expect("agent", "ok")
    report.expect("cdi", "ok" if sees_host else "skip")
    if container == "plugin" or sees_host:
        report.expect("plugin", "ok")
    else:
        report.expect("kubelet", "skip", "-c plugin")
