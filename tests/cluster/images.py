"""The images that tenants run in. Each has the test tenant, built for glibc 2.28."""

import json
import shutil
import tarfile

from harness import BUILD, ROOT
from kube_sandbox import run, tar_of

SYSROOT = ROOT / ".deps/portable/x86_64-conda-linux-gnu/sysroot"
COMPAT = "/usr/local/cuda/compat"


def base_layer(archive):
    """Returns the Debian system that the image in an archive is built on."""
    with tarfile.open(archive) as tar:
        (manifest,) = json.load(tar.extractfile("manifest.json"))
        return tar.extractfile(manifest["Layers"][0]).read()


def add_images(sandbox, gpuslice_archive, scratch):
    tenant = scratch / "tenant"
    copy(BUILD / "portable/testbin/tenant", tenant / "usr/local/bin/tenant")
    debian = (base_layer(gpuslice_archive), tar_of(tenant))
    sandbox.add_image("debian", *debian)
    sandbox.add_image("own-driver", *debian, own_driver_layer(scratch / "own-driver"))
    with tarfile.open(sandbox.programs / "busybox.tar") as tar:
        busybox = tar.extractfile("layer.tar").read()
    sandbox.add_image("glibc-2.28", busybox, old_glibc_layer(scratch / "glibc"), tar_of(tenant))


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def own_driver_layer(root):
    """Has a working, unlimited libcuda that the loader's cache prefers, as cuda-compat does."""
    compat = root / COMPAT.lstrip("/")
    copy(BUILD / "lib/gpuslice/sim/libcuda.so.1", compat / "libcuda.so.999")
    for name in ("machine", "dev"):
        (compat / name).symlink_to(f"/run/gpuslice/driver/{name}")
    (root / "etc").mkdir()
    run("/sbin/ldconfig", "-r", root, COMPAT)
    return tar_of(root)


def old_glibc_layer(root):
    """Is laid out as the Red Hat family is, and has no C++ runtime and no loader cache."""
    shutil.copytree(SYSROOT / "lib64", root / "usr/lib64", symlinks=True)
    (root / "lib64").symlink_to("usr/lib64")
    copy(SYSROOT / "sbin/ldconfig", root / "sbin/ldconfig")
    copy(SYSROOT / "usr/bin/getconf", root / "usr/bin/getconf")
    return tar_of(root)
