"""The tests' images. Those for tenants have the test tenant, built for glibc 2.28."""

import json
import platform
import shutil
import tarfile

from harness import BUILD, ROOT
from kube_sandbox import run, tar_of

MACHINE = platform.machine()
SYSROOT = ROOT / f".deps/portable/{MACHINE}-conda-linux-gnu/sysroot"
COMPAT = "/usr/local/cuda/compat"
HIDDEN = "/opt/hidden"


def layers_of(archive):
    """Returns the layers of the image in an archive. The first is a Debian system."""
    with tarfile.open(archive) as tar:
        (manifest,) = json.load(tar.extractfile("manifest.json"))
        return [tar.extractfile(layer).read() for layer in manifest["Layers"]]


def add_next_release(sandbox, gpuslice_archive, scratch):
    """Adds localhost/gpuslice:next, which has a different shim."""
    shim = scratch / "next/usr/local/lib/gpuslice/shim/libcuda.so.1"
    copy(BUILD / "portable/lib/gpuslice/shim/libcuda.so.1", shim)
    shim.write_bytes(shim.read_bytes() + b"\0")
    image = sandbox.add_image("next", *layers_of(gpuslice_archive), tar_of(scratch / "next"))
    sandbox.run("ctr", "images", "tag", image, "localhost/gpuslice:next")


def add_images(sandbox, gpuslice_archive, scratch):
    tenant = scratch / "tenant"
    copy(BUILD / "portable/testbin/tenant", tenant / "usr/local/bin/tenant")
    debian = (layers_of(gpuslice_archive)[0], tar_of(tenant))
    sandbox.add_image("debian", *debian)
    for name, version in (("own-driver", "570.1.2"), ("newer-driver", "999.1.2")):
        sandbox.add_image(name, *debian, own_driver_layer(scratch / name, version))
    with tarfile.open(sandbox.programs / "busybox.tar") as tar:
        busybox = tar.extractfile("layer.tar").read()
    sandbox.add_image("glibc-2.28", busybox, old_glibc_layer(scratch / "glibc"), tar_of(tenant))


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def own_driver_layer(root, version):
    """Has a working, unlimited libcuda that the loader's cache prefers, as cuda-compat does, and
    another in a place that nothing mentions. Both files end with their version."""
    for directory in (root / COMPAT.lstrip("/"), root / HIDDEN.lstrip("/")):
        library = directory / f"libcuda.so.{version}"
        copy(BUILD / "lib/gpuslice/sim/libcuda.so.1", library)
        library.write_bytes(library.read_bytes() + version.encode())
        (directory / "libcuda.so.1").symlink_to(library.name)
        for name in ("machine", "dev"):
            (directory / name).symlink_to(f"/run/gpuslice/driver/{name}")
    (root / "etc/ld.so.conf.d").mkdir(parents=True)
    (root / "etc/ld.so.conf.d/compat.conf").write_text(COMPAT + "\n")
    run("/sbin/ldconfig", "-r", root, COMPAT)
    return tar_of(root)


def old_glibc_layer(root):
    """Is laid out as the Red Hat family is, and has no C++ runtime and no loader cache."""
    shutil.copytree(SYSROOT / "lib64", root / "usr/lib64", symlinks=True)
    (root / "lib64").symlink_to("usr/lib64")
    copy(SYSROOT / "sbin/ldconfig", root / "sbin/ldconfig")
    copy(SYSROOT / "usr/bin/getconf", root / "usr/bin/getconf")
    return tar_of(root)
