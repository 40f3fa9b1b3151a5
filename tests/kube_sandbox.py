"""Drives tests/kube-sandbox, and makes the images that its pods run."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from harness import ROOT

RESOURCE = "gpuslice.io/memory-gib"
DRA_SETTINGS = (
    "KUBE_SANDBOX_GATES=DRAConsumableCapacity=true,DRADeviceTaints=true,MutatingAdmissionPolicy=true",
    "KUBE_SANDBOX_APIS=resource.k8s.io/v1alpha3,admissionregistration.k8s.io/v1beta1",
)


def run(*command, **options):
    """Returns the standard output of a command that must succeed."""
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=900, **options
    )
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def tar_of(directory):
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        for entry in sorted(directory.iterdir()):
            tar.add(entry, entry.name)
    return layer.getvalue()


class Sandbox:
    """One running cluster, or one kubelet with no control plane. Several can run at once."""

    def __init__(self, standalone=False, kubelet_dir="", dra=False):
        """`dra` turns on what Kubernetes 1.36 has by default."""
        self.programs = Path(os.environ.get("KUBE_SANDBOX_DIR", ROOT / ".deps/kube-sandbox"))
        if not (self.programs / "busybox.tar").exists():
            assert "KUBE_SANDBOX_DIR" not in os.environ, f"{self.programs} has no kube-sandbox"
            run(ROOT / "scripts/install-deps", "cluster")
        self.dir = Path(tempfile.mkdtemp(prefix="run-", dir=self.programs)).resolve()
        for name in ("conda", "deb", "busybox.tar"):
            (self.dir / name).symlink_to(Path("..") / name)
        self.logs = self.dir / "cluster-logs"
        self._script = [
            "env",
            f"KUBE_SANDBOX_DIR={self.dir}",
            f"KUBE_SANDBOX_STANDALONE={'1' if standalone else ''}",
            f"KUBE_SANDBOX_ROOT={kubelet_dir}",
            *(DRA_SETTINGS if dra else ()),
            str(ROOT / "tests/kube-sandbox"),
        ]

    def __enter__(self):
        self.script("up")
        return self

    def __exit__(self, *error):
        self.script("down")
        shutil.rmtree(self.dir)

    def script(self, *arguments, **options):
        return run(*self._script, *arguments, **options)

    def run(self, *command, **options):
        """Runs a command on the node."""
        return self.script("exec", *command, **options)

    def start(self, *command, **options):
        """Starts a command on the node, which ends with the sandbox."""
        return subprocess.Popen([*self._script, "exec", *map(str, command)], **options)

    def add_image(self, name, *layers):
        """Imports an image made of tar files, and returns its reference."""
        reference = f"localhost/{name}:test"
        files = {f"{hashlib.sha256(layer).hexdigest()}.tar": layer for layer in layers}
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
            "os": "linux",
            "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{file[:-4]}" for file in files]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [reference], "Layers": list(files)}]
        files["config.json"] = json.dumps(config).encode()
        files["manifest.json"] = json.dumps(manifest).encode()
        with tempfile.NamedTemporaryFile() as archive:
            with tarfile.open(archive.name, "w") as tar:
                for file, contents in files.items():
                    member = tarfile.TarInfo(file)
                    member.size = len(contents)
                    tar.addfile(member, io.BytesIO(contents))
            self.script("load-image", archive.name)
        return reference
