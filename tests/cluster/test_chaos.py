"""Pods allocate and check their data while everything around them is killed and upgraded.

GPUSLICE_CHAOS_ROUNDS=20 gives the long run.
"""

import os
import time

import pytest
from cluster import RESOURCE_API, STATE, container
from harness import GIB, eventually

ROUNDS = int(os.environ.get("GPUSLICE_CHAOS_ROUNDS", 1))
SHIM = "/usr/lib64/libcuda.so.1"
# The large sizes don't fit in a slice together, so even an arena keeps needing the agent.
STEP = r"""
step() {
  n=$((n % 250 + 1))
  printf '%s\n' "alloc large $((1024 + n % 4 * 512))" 'alloc small 2' "fill small $n" \
    'check kept 7' "check small $n" 'free small' 'free large'
}
report() { grep --line-buffered -E -v '^(alloc|fill|free|check small).*: ok$'; }
"""
# Both print "check kept 7: ok" at each step, and whatever fails. They rest while there is a file.
ONE_PROCESS = f"""{STEP}
while sleep 0.3; do [ -e /dev/shm/rest ] || step; done |
  tenant 'alloc kept 8' 'fill kept 7' - | report"""
NEW_PROCESSES = f"""{STEP}
while sleep 0.5; do
  [ -e /dev/shm/rest ] || step | tenant 'alloc kept 8' 'fill kept 7' - || echo "exit status $?"
done | report"""
GOOD = "check kept 7: ok"


class Workloads:
    """Busy pods and a named buffer on one GPU, and a pod that has the whole of the other."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.tag = "test"
        self.owner = cluster.create("owner", container("main", 2)).running()
        self.workers = [
            self.start("arena", 4, ONE_PROCESS),
            self.start("driver", 4, ONE_PROCESS, annotations={"gpuslice.io/allocator": "driver"}),
            self.start("processes", 4, NEW_PROCESSES),
        ]
        assert self.once("publish weights 16", "fill weights 42", "commit weights")
        self.stays = [self.owner, *(pod.running() for pod in self.workers)]
        self.whole = self.start_whole()
        self.shim = self.shim_of(self.owner)
        self.slices = self.lasting_slices()
        self.gpus = self.describe_gpus()

    def start(self, name, gib, script, **options):
        main = container("main", gib, command=["sh", "-c", script])
        return self.cluster.create(name, main, **options)

    def start_whole(self):
        return self.start("whole", self.cluster.offered // 2, ONE_PROCESS).running()

    def once(self, *commands):
        """Runs commands in a process of the owner, which then ends and has nothing open."""
        return self.owner.exec("tenant", *commands).splitlines() == [f"{c}: ok" for c in commands]

    def shim_of(self, pod):
        return pod.exec("sha256sum", SHIM)

    def lasting_slices(self):
        slices = self.cluster.slices()
        found = (slices[f"default/{pod.name}/main"] for pod in self.stays)
        return [(s["spec"], s["bytes"], s["shares"][0]["gpu_uuid"], s.get("ending")) for s in found]

    def describe_gpus(self):
        fields = ("uuid", "capacity_bytes", "reserved_bytes", "fault")
        return [[gpu.get(field) for field in fields] for gpu in self.cluster.status()["gpus"]]

    def steps(self, pod):
        # The shim says so if the agent's restart is slow.
        lines = [line for line in pod.logs() if "waiting for the agent" not in line]
        assert set(lines) <= {GOOD}, f"{pod.name}: {[line for line in lines if line != GOOD]}"
        return len(lines)

    def check(self):
        """Checks that every pod still works, in its slice, and that the buffer is whole."""
        for pod, before in [(pod, self.steps(pod)) for pod in (*self.workers, self.whole)]:
            eventually(lambda p=pod, n=before: self.steps(p) > n, f"{pod.name} to go on")
        assert self.once("open weights", "check weights 42")
        for pod in (*self.stays, self.whole):
            (status,) = pod.status()["containerStatuses"]
            assert "running" in status["state"] and status["restartCount"] == 0, status
        assert self.lasting_slices() == self.slices
        eventually(lambda: self.describe_gpus() == self.gpus, "the GPUs to be as they were")
        eventually(lambda: self.cluster.status().get("keeper"), "the keeper to have the memory")

    def use_at_rest(self):
        """Returns what each slice has in use between two steps."""
        fields = ("used_bytes", "missing_bytes")

        def use():
            return {
                s["spec"]["tenant"]["pod"]: [s["shares"][0].get(f) for f in fields]
                for s in self.cluster.slices().values()
            }

        def settled():
            before = use()
            time.sleep(2)
            return before if use() == before else None

        pods = (*self.workers, self.whole)
        for pod in pods:
            pod.exec("touch", "/dev/shm/rest")
        used = eventually(settled, "the pods to rest")
        for pod in pods:
            pod.exec("rm", "/dev/shm/rest")
        return used

    def kill(self, name):
        self.cluster.crash(lambda: self.cluster.daemon_container(name))

    def restart_kubelet(self):
        def registrations():
            if self.cluster.mode == "dra":  # The kubelet deletes the one that it finds.
                slices = self.cluster.api.items(f"{RESOURCE_API}/resourceslices")
                return {each["metadata"]["uid"] for each in slices}
            names = self.cluster.sandbox.run("ls", "/var/lib/kubelet/device-plugins").split()
            return {name for name in names if name.startswith("gpuslice.io_")}

        earlier = registrations()
        self.cluster.sandbox.script("restart-kubelet")
        eventually(lambda: registrations() - earlier, "the plugin to register again")
        eventually(self.kubelet_knows_its_pods, "the kubelet to serve logs again")

    def kubelet_knows_its_pods(self):
        try:
            return all(pod.logs() for pod in (*self.workers, self.whole)) and self.once("device 0")
        except AssertionError:
            return False

    def upgrade(self):
        keeper = self.cluster.daemon_container("keeper")["containerID"]
        self.tag = "next" if self.tag == "test" else "test"
        self.cluster.upgrade({"image.tag": self.tag}, "--wait=legacy")
        assert self.cluster.daemon()["spec"]["containers"][0]["image"].endswith(self.tag)
        assert self.cluster.daemon_container("keeper")["containerID"] == keeper
        assert self.shim_of(self.owner) == self.shim

    def force_delete(self):
        """The new pod has the old one's name, and needs the memory that it still has."""
        self.cluster.api(f"{self.whole.path}?gracePeriodSeconds=0", "DELETE")
        self.whole = self.start_whole()
        assert (self.shim_of(self.whole) == self.shim) == (self.tag == "test")


@pytest.mark.both_modes
def test_nothing_is_lost_or_leaked_and_an_uninstall_leaves_nothing(cluster):
    def empty():
        unaccounted = [gpu.get("unaccounted_bytes") for gpu in cluster.status()["gpus"]]
        return cluster.free_memory(), unaccounted

    at_first = empty()
    workloads = Workloads(cluster)
    workloads.check()
    used = workloads.use_at_rest()
    faults = {
        "SIGKILL of the agent": lambda: workloads.kill("agent"),
        "SIGKILL of the plugin": lambda: workloads.kill("plugin"),
        "SIGKILL of the keeper": lambda: workloads.kill("keeper"),
        "kubelet restart": workloads.restart_kubelet,
        "helm upgrade": workloads.upgrade,
        "force delete": workloads.force_delete,
    }
    for number in range(1, ROUNDS + 1):
        for name, fault in faults.items():
            print(f"{time.strftime('%X')} round {number}: {name}")
            fault()
            workloads.check()
    print(f"{sum(map(workloads.steps, workloads.workers))} steps by the pods that stayed")
    assert workloads.use_at_rest() == used

    cluster.clear()
    eventually(lambda: empty() == at_first, "the GPUs' memory to be as it was")
    if cluster.mode == "dra":
        return  # The kubelet deletes no pod with a claim once its driver has gone.

    last = cluster.tenant("last", 8, "alloc kept 64", "fill kept 7").running()
    assert last.ask("check kept 7") == "ok"
    cluster.in_agent("gpuslice", "drain", "--no-wait")
    eventually(cluster.taints, "the node to be tainted")
    assert "gpuslice.io/gpu-count" in cluster.node()["metadata"]["labels"]
    cluster.uninstall()
    cluster.sandbox.run("rm", f"{STATE}/drain")
    node = cluster.node()
    marks = [*node["metadata"]["labels"], *node["metadata"]["annotations"], *cluster.taints()]
    assert not [mark for mark in marks if "gpuslice" in mark]
    assert last.ask("check kept 7") == "ok"
    last.delete()
    first, second = cluster.free_memory()
    assert first == second > 79 * GIB
    assert not cluster.sandbox.run("ls", f"{STATE}/sim/machine/memory")
