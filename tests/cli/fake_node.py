"""A tree of files and sockets that stands for a node, for `gpuslice doctor --host-root`."""

import itertools
import json
import re
import socket
import subprocess

from harness import BUILD, gpuslice

PLUGINS = "var/lib/kubelet/device-plugins"
OURS = {"gpuslice.io/memory-gib": ["0", "1", "2"]}
# The names that the doctor looks for in each release's program.
CONTAINERD = {
    "1.6": "github.com/containerd/containerd/runtime/v2/task",
    "1.7": 'github.com/containerd/containerd/runtime/v2/task toml:"enable_cdi"',
    "2": 'github.com/containerd/containerd/v2/core toml:"enable_cdi"',
}


class Report:
    def __init__(self, status, text):
        self.status, self.text = status, text
        self.lines = re.findall(r"^(ok|skip|warn|FAIL) +(\w+) +(.*(?:\n +-> .*)?)", text, re.M)
        assert status == int(any(line[0] == "FAIL" for line in self.lines)), text

    def verdicts(self):
        """Returns the worst verdict of each check."""
        order = ["skip", "ok", "warn", "FAIL"]
        return {
            check: verdict
            for verdict, check, _ in sorted(self.lines, key=lambda line: order.index(line[0]))
        }

    def expect(self, check, verdict, *parts):
        said = " ".join(line[2] for line in self.lines if line[:2] == (verdict, check))
        assert self.verdicts()[check] == verdict, self.text
        assert [part for part in parts if part not in said] == [], self.text


class FakeNode:
    def __init__(self, root):
        self.root = root
        self.sockets = {}
        self._pids = itertools.count(100)

    def path(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def write(self, name, text=""):
        self.path(name).write_text(text)

    def listen(self, name):
        self.sockets[name] = socket.socket(socket.AF_UNIX)
        self.sockets[name].bind(str(self.path(name)))
        self.sockets[name].listen()

    def process(self, *words, program=None):
        pid = next(self._pids)
        self.write(f"proc/{pid}/cmdline", "\0".join(words) + "\0")
        if program:
            self.write(f"proc/{pid}/exe", program)

    def sim(self, *arguments, under="."):
        command = [BUILD / "testbin/sim-control", self.root / under / "usr/lib64", *arguments]
        return subprocess.check_output(command, text=True)

    def driver(self, spec="2x16Gi", version="580.1.2", under="."):
        self.sim("install", spec, BUILD / "lib/gpuslice/sim", under=under)
        for node in ("nvidiactl", "nvidia-uvm", "nvidia0", "nvidia1"):
            self.write(f"{under}/dev/{node}")
        self.write(
            "proc/driver/nvidia/version",
            f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build\n"
            "GCC version:  gcc version 12.2.0 (Debian 12.2.0-14)\n",
        )

    def checkpoint(self, devices, held=()):
        entries = [{"PodUID": f"uid-{i}", "ResourceName": name} for i, name in enumerate(held)]
        data = {"PodDeviceEntries": entries or None, "RegisteredDevices": devices}
        self.write(f"{PLUGINS}/kubelet_internal_checkpoint", json.dumps({"Data": data}))

    def kubelet(self):
        """Adds a kubelet with which gpuslice's plugin is registered."""
        self.listen(f"{PLUGINS}/kubelet.sock")
        self.listen("var/lib/kubelet/pod-resources/kubelet.sock")
        self.listen(f"{PLUGINS}/gpuslice.io_0123abcd.sock")
        self.checkpoint(OURS)

    def containerd(self, release, config, *flags):
        self.process("/usr/bin/containerd", *flags, program=CONTAINERD.get(release))
        if config is not None:
            self.write("etc/containerd/config.toml", config)

    def doctor(self, *flags):
        env = {"TMPDIR": str(self.path("tmp/x").parent)}
        done = gpuslice("doctor", "--host-root", self.root, *flags, env=env)
        return Report(done.returncode, done.stdout + done.stderr)
