"""Images, security settings and kinds of container that must all get the same slice."""

import pytest
from cluster import STATE, container, total
from harness import GIB, eventually
from images import COMPAT, HIDDEN

OWN_DRIVER = "localhost/own-driver:test"


def cached(pod):
    """Returns the paths that `ldconfig -p` gives for libcuda.so.1."""
    lines = pod.exec("ldconfig", "-p").splitlines()
    return [line.split()[-1] for line in lines if line.split()[0] == "libcuda.so.1"]


def test_a_static_program_in_an_image_with_no_libc_is_unaffected(cluster):
    busybox = container(
        "main", 1, image="localhost/busybox:sandbox", command=["sh", "-c", "echo fine; env"]
    )
    logs = cluster.create("plain", busybox).reaches("Succeeded").logs()
    assert logs[0] == "fine"
    assert not [line for line in logs if line.startswith("LD_")]
    eventually(lambda: not cluster.slices(), "the finished pod's slice to end")


def test_the_limit_needs_no_environment_and_survives_ldconfig(cluster):
    pod = cluster.tenant("bare", 2).running()
    assert len(cached(pod)) == 1
    assert pod.exec("sh", "-c", "ldconfig 2>&1") == ""
    info, refused = pod.exec(
        "env", "-i", "/usr/local/bin/tenant", "info", "alloc a 2048"
    ).splitlines()
    assert total(info) == 2 * GIB
    assert refused.endswith("CUDA_ERROR_OUT_OF_MEMORY")


@pytest.mark.both_modes
def test_restricted_pod_security_with_a_random_uid_and_a_read_only_root(cluster):
    strict = f"strict-{cluster.mode}"
    cluster.kubectl("create", "namespace", strict)
    cluster.kubectl("label", "namespace", strict, "pod-security.kubernetes.io/enforce=restricted")
    cluster.kubectl("wait", "--for=create", "-n", strict, "serviceaccount/default")
    security = {
        "runAsNonRoot": True,
        "runAsUser": 1000730001,
        "runAsGroup": 1000730002,
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    main = container("main", 2, securityContext=security)
    pod = cluster.create("strict", main, namespace=strict).running()
    assert total(pod.ask("info")) == 2 * GIB
    assert pod.ask("alloc a 1024") == "ok"
    assert len(cached(pod)) == 1


def test_glibc_2_28_in_the_red_hat_layout(cluster):
    pod = cluster.create("old", container("main", 2, image="localhost/glibc-2.28:test")).running()
    assert pod.exec("getconf", "GNU_LIBC_VERSION") == "glibc 2.28\n"
    assert len(cached(pod)) == 1
    pod.exec("rm", "/etc/ld.so.cache")
    info, nvml, allocation = pod.exec("tenant", "info", "nvml", "alloc a 1024").splitlines()
    assert total(info) == total(nvml) == 2 * GIB
    assert allocation.endswith("ok")


@pytest.mark.parametrize("path", ["", f"/missing:{COMPAT}:/usr/lib64:/lib/x86_64-linux-gnu"])
def test_an_images_own_libcuda_loses_to_the_shim(cluster, path):
    main = container("main", 2, image=OWN_DRIVER, env=[{"name": "LD_LIBRARY_PATH", "value": path}])
    assert total(cluster.create("own", main).running().ask("info")) == 2 * GIB


@pytest.mark.parametrize(("image", "newer"), [("own-driver", False), ("newer-driver", True)])
def test_an_entrypoint_that_puts_compat_first_and_runs_ldconfig(cluster, image, newer):
    script = f"""set -e
        export LD_LIBRARY_PATH={COMPAT}
        tenant info
        ldconfig
        env -i /usr/local/bin/tenant info
        rm -r {COMPAT}
        tenant info 'alloc a 1024' 'alloc b 1024'
        tail -c 7 /run/gpuslice/driver/libgpuslice-real-cuda.so | tr -cd 0-9.; echo"""
    main = container("main", 2, image=f"localhost/{image}:test", command=["sh", "-c", script])
    *infos, fits, refused, version = cluster.create("ngc", main).reaches("Succeeded").logs()
    assert [total(info) for info in infos] == [2 * GIB] * 3
    assert (fits, refused) == ("alloc a 1024: ok", "alloc b 1024: CUDA_ERROR_OUT_OF_MEMORY")
    assert version == "999.1.2" if newer else version != "570.1.2"


@pytest.mark.both_modes
def test_a_privileged_pod_has_its_slice_as_device_0(cluster):
    cluster.tenant("ballast", cluster.offered // 2).running()
    # The simulator's device nodes are files, so the pod makes what the runtime would have given it.
    script = """cd /run/gpuslice/driver/dev && ls && { test -e nvidia0 || touch nvidia0; } &&
                { test -e nvidia1 || touch nvidia1; } && tenant devices info nvml 'alloc a 1024'"""
    main = container("main", 2, command=["sh", "-c", script], securityContext={"privileged": True})
    own, devices, info, nvml, allocation = cluster.create("root", main).reaches("Succeeded").logs()
    assert (own, devices, allocation) == ("nvidia1", "devices: 1", "alloc a 1024: ok")
    assert total(info) == total(nvml) == 2 * GIB


@pytest.mark.both_modes
def test_a_pod_under_gvisor_or_kata_is_told_why_it_will_not_work(cluster):
    # The handler is the ordinary one, since the test node has no other.
    name = f"kata-{cluster.mode}"
    runtime = {"metadata": {"name": name}, "handler": "runc"}
    cluster.api("/apis/node.k8s.io/v1/runtimeclasses", "POST", runtime)
    cluster.tenant("boxed", 2, runtimeClassName=name).event("SandboxedRuntime", name)


def test_a_program_that_insists_on_its_own_libcuda_gets_an_event(cluster):
    command = ["env", f"LD_LIBRARY_PATH={HIDDEN}", "tenant", "info", "hold"]
    pod = cluster.create("own", container("main", 2, image=OWN_DRIVER, command=command))
    assert "tenant" in pod.event("ShimBypassed")


def test_a_volume_is_not_written_to(cluster):
    cluster.sandbox.run("sh", "-c", "mkdir /run/volume && touch /run/volume/libnvidia-ml.so")
    main = container(
        "main",
        2,
        env=[{"name": "LD_LIBRARY_PATH", "value": "/etc"}],
        volumeMounts=[{"name": "etc", "mountPath": "/etc"}],
    )
    volume = {"name": "etc", "hostPath": {"path": "/run/volume"}}
    pod = cluster.create("etc", main, volumes=[volume]).running()
    assert "ld.so.cache" not in pod.exec("ls", "-a", "/etc")
    assert pod.exec("stat", "-c", "%F", "/etc/libnvidia-ml.so") == "regular file\n"  # The shim.
    on_host = cluster.sandbox.run("stat", "-c", "%F", "/run/volume/libnvidia-ml.so")
    assert on_host == "regular empty file\n"
    assert total(pod.ask("info")) == 2 * GIB


@pytest.mark.parametrize("hidden", ["shims", "slices"])
def test_a_container_never_starts_without_its_shim_or_socket(cluster, hidden):
    # The plugin has its own mounts and still sees the files, so only the runtime can object.
    cluster.sandbox.run("mount", "-t", "tmpfs", "tmpfs", f"{STATE}/{hidden}")
    try:
        status = cluster.tenant("bereft", 2).reaches("Failed").status()
    finally:
        cluster.sandbox.run("umount", f"{STATE}/{hidden}")
    ending = status["containerStatuses"][0]["state"]["terminated"]
    assert ending["reason"] == "StartError"
    assert f"{STATE}/{hidden}/" in ending["message"]


def test_init_containers_and_sidecars_are_reserved_once(cluster):
    def init(name, gib):
        return container(name, gib, command=["tenant", "info", f"alloc a {(gib - 1) * 1024}"])

    # With one GPU taken, the sum of these would not fit.
    cluster.tenant("ballast", cluster.offered // 2).running()
    sidecar = container("sidecar", 4, restartPolicy="Always")
    pod = cluster.create(
        "phases", container("main", 50), initContainers=[sidecar, init("a", 70), init("b", 60)]
    ).running()
    for name, gib in [("a", 70), ("b", 60)]:
        info, allocation = pod.logs(name)
        assert total(info) == gib * GIB
        assert allocation.endswith("ok")
    assert total(pod.ask("info", "sidecar")) == 4 * GIB
    assert total(pod.ask("info")) == 50 * GIB
    left = {"default/ballast/main", "default/phases/sidecar", "default/phases/main"}
    eventually(lambda: set(cluster.slices()) == left, "the init containers' slices to end")


def test_an_init_container_of_the_same_size_shares_the_slice(cluster):
    init = container("init", 70, command=["tenant", "alloc a 65536"])
    pod = cluster.create("same", container("main", 70), initContainers=[init]).running()
    assert pod.logs("init") == ["alloc a 65536: ok"]
    assert pod.ask("alloc a 65536") == "ok"
    assert cluster.sizes() == {"default/same/main": 70 * GIB}


@pytest.mark.both_modes
def test_identical_pods_have_separate_slices_and_see_only_their_own_socket(cluster):
    pods = [cluster.tenant(name, 4) for name in ("twin-a", "twin-b")]
    for pod in pods:
        assert pod.running().ask("alloc a 3072") == "ok"
    slices = cluster.slices()
    for pod in pods:
        sockets = pod.exec("find", "/", "-path", "/proc", "-prune", "-o", "-type", "s", "-print")
        assert sockets == "/run/gpuslice/slice/socket\n"
        own = f"{STATE}/slices/{slices[f'default/{pod.name}/main']['spec']['id']}/socket"
        inode = ("stat", "-c", "%d:%i")
        assert pod.exec(*inode, sockets.strip()) == cluster.sandbox.run(*inode, own)
        assert pod.exec("sh", "-c", "test -w /run/gpuslice/slice || echo no") == "no\n"
        assert pod.ask("devices") == "1"


def test_a_pod_with_no_request_gets_nothing(cluster):
    pod = cluster.create("none", container("main", 0, command=["sleep", "inf"], resources={}))
    assert "gpuslice" not in pod.running().exec("cat", "/proc/self/mountinfo")
    assert not cluster.slices()


@pytest.mark.both_modes
def test_a_process_that_bypasses_the_shim_is_killed_with_an_event(cluster):
    neighbour = cluster.tenant("neighbour", 2, "alloc kept 64", "fill kept 7").running()
    # One budget for the container: what the shim granted leaves no room for what bypasses it.
    pod = cluster.tenant("greedy", 2, "alloc a 1400", "bypass 4096")
    assert "2 GiB" in pod.event("KilledOverLimit")
    ending = pod.reaches("Failed").status()["containerStatuses"][0]["state"]["terminated"]
    assert ending["exitCode"] == 137
    assert neighbour.ask("check kept 7") == "ok"
