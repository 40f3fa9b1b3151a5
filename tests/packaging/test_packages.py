"""What `make package` makes works away from the checkout."""

import configparser
import hashlib
import json
import re
import shutil
import sys
import tarfile

import pytest
import yaml
from harness import BUILD, GIB, ROOT, TENANT
from isolation import run_isolated
from kube_sandbox import run as output

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["dpkg-deb", str(ROOT / ".deps/lint/bin/helm")]))
    or not (ROOT / ".deps/bundled").exists(),
    reason="run 'scripts/install-deps package'",
)
IMAGE = "example/gpuslice"


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """Returns the packages by the ends of their names."""
    out = tmp_path_factory.mktemp("packages")
    output("env", f"GPUSLICE_IMAGE={IMAGE}", ROOT / "scripts/package", BUILD, out, umask=0o077)
    return {file.suffix or file.name: file for file in out.iterdir()}


@pytest.fixture(scope="module", params=[".deb", ".gz"])
def prefix(request, packages, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unpacked")
    if request.param == ".deb":
        output("dpkg-deb", "-x", packages[".deb"], directory)
    else:
        output("tar", "-xpf", packages[".gz"], "-C", directory)
    (top,) = directory.iterdir()
    return top


def run_from(prefix, script, directory):
    """Runs a script with the installation on its PATH, and with no checkout or build."""
    hide = "".join(f"mount -t tmpfs tmpfs '{tree}'\n" for tree in (BUILD, ROOT))
    done = run_isolated(f"{hide}PATH={prefix}/bin:$PATH\n{script}", directory)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_programs_run(prefix, tmp_path):
    shutil.copy(TENANT, tmp_path)
    script = """
        gpuslice doctor --simulate 2x80Gi
        gpuslice run --simulate 2x80Gi --memory 2Gi -- ./tenant info 'alloc a 1024' 'alloc b 1024'
        gpuslice-keeper --version
        gpuslice-plugin --version"""
    said = run_from(prefix, script, tmp_path)
    assert f"total={2 * GIB} " in said
    assert "alloc a 1024: ok\nalloc b 1024: CUDA_ERROR_OUT_OF_MEMORY\n" in said


def test_find_package_and_the_wheel(prefix, packages, tmp_path):
    shutil.copytree(ROOT / "tests/library/consumer", tmp_path / "source")
    output("cmake", "-Ssource", "-Bbuild", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    output("cmake", "--build", "build", cwd=tmp_path)
    pip = (sys.executable, "-m", "pip", "install", "--no-index", "--no-cache-dir")
    output(*pip, "--target", tmp_path / "site", packages[".whl"])
    run = "gpuslice run --simulate 1x8Gi --memory 2Gi --"
    program = "import gpuslice; print(gpuslice.GrowableBuffer(1000).size)"
    script = f"{run} build/consumer\nPYTHONPATH=site {run} {sys.executable} -c '{program}'"
    lines = run_from(prefix, script, tmp_path).splitlines()
    assert "3000000" in lines and "1000" in lines


def test_the_libraries_are_portable_and_every_user_may_read_the_files(prefix):
    libraries = [prefix / "lib/libgpuslice.so.0", *prefix.glob("lib/gpuslice/s*/*.so.1")]
    assert len(libraries) == 5
    for library in libraries:
        headers = output("objdump", "-p", library)
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 28, library
        assert str(ROOT) not in headers.replace(str(library), "")
    assert "Apache License" in (prefix / "share/doc/gpuslice/copyright").read_text()
    assert list(prefix.glob("share/doc/gpuslice/bundled/libgrpc-*/LICENSE"))
    assert [path for path in prefix.rglob("*") if path.stat().st_mode & 0o026 != 0o004] == []


def test_the_programs_need_nothing_but_glibc_2_28(prefix, packages, tmp_path):
    assert output("dpkg-deb", "-f", packages[".deb"], "Depends") == "libc6 (>= 2.28)\n"
    (sysroot,) = ROOT.glob(".deps/portable/*-conda-linux-gnu/sysroot")
    script = f"""
        mkdir -p root/{{lib64,opt,proc,dev,tmp}} && ln -s lib64 root/lib
        mount --bind {sysroot}/lib64 root/lib64
        mount --bind {prefix} root/opt
        for dir in proc dev; do mount --rbind /$dir root/$dir; done
        cp {BUILD}/bundled/testbin/tenant root
        inside="env -i TMPDIR=/tmp /usr/sbin/chroot root"
        $inside /opt/bin/gpuslice run --simulate 1x8Gi --memory 2Gi -- /tenant info
        $inside /opt/bin/gpuslice-keeper --version
        $inside /opt/bin/gpuslice-plugin --version"""
    done = run_isolated(script, tmp_path)
    assert done.returncode == 0 and f"total={2 * GIB} " in done.stdout, done.stdout


def test_the_status_as_json_is_the_same_as_from_a_plain_build(prefix, start_agent):
    agent = start_agent("--simulate", "1x8Gi")
    assert agent.tenant("--memory 1Gi").do("devices") == "1"
    packaged = output(prefix / "bin/gpuslice", "status", "--json", "--state-dir", agent.state)
    assert json.loads(packaged) == json.loads(agent.cli("status", "--json").stdout)


def test_dpkg_installs_it_enables_nothing_and_removes_it(packages, tmp_path):
    script = f"""
        mkdir -p root/var/lib/dpkg
        dpkg="dpkg --root=$PWD/root --log=/dev/null --force-depends --force-script-chrootless"
        PATH=$PATH:/usr/sbin:/sbin
        $dpkg -i {packages[".deb"]}
        root/usr/bin/gpuslice run --simulate 1x8Gi --memory 1Gi -- true
        test ! -e root/etc
        $dpkg -i {packages[".deb"]}
        $dpkg --purge gpuslice
        test ! -e root/usr"""
    done = run_isolated(script, tmp_path)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("scripts", "calls"),
    [
        ("./postinst configure ''", []),
        ("./prerm upgrade 2; ./postrm upgrade 2; ./postinst configure 1", ["try-restart agent"]),
        (
            "./prerm remove; ./postrm remove",
            ["stop agent keeper mps", "--quiet disable agent keeper mps"],
        ),
    ],
    ids=["install", "upgrade", "remove"],
)
def test_what_the_deb_asks_of_systemd(packages, tmp_path, scripts, calls):
    output("dpkg-deb", "--control", packages[".deb"], tmp_path)
    for name in ("systemctl", "deb-systemd-invoke"):
        (tmp_path / name).symlink_to(shutil.which("echo"))
    done = run_isolated(f"mkdir -p /run/systemd/system; PATH=$PWD; {scripts}", tmp_path)
    said = re.sub(r"gpuslice-|\.service", "", done.stdout).splitlines()
    assert (done.returncode, said) in [
        (0, ["daemon-reload", *calls]),
        (0, [*calls, "daemon-reload"]),
    ]


def test_the_units_are_valid_and_start_programs_of_the_package(prefix, tmp_path):
    units = sorted((prefix / "lib/systemd/system").iterdir())
    assert [unit.stem for unit in units] == ["gpuslice-agent", "gpuslice-keeper", "gpuslice-mps"]
    for unit in units:
        settings = configparser.ConfigParser()
        settings.read(unit)
        assert settings["Service"]["ExecStart"].split()[0] == unit.stem
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    script = f"mount --bind {prefix}/bin /usr/local/bin; systemd-analyze verify --man=no"
    done = run_isolated(
        f"{script} {' '.join(map(str, units))}", tmp_path, {"SYSTEMD_LOG_TARGET": "console"}
    )
    assert (done.returncode, done.stdout) == (0, "")


def test_the_chart_names_the_released_image(packages):
    version = packages[".tgz"].stem.removeprefix("gpuslice-")
    manifests = output(
        ROOT / ".deps/lint/bin/helm", "template", "--kube-version=1.34.0", packages[".tgz"]
    )
    pods = [
        each["spec"]["template"]["spec"]
        for each in yaml.safe_load_all(manifests)
        if each and each["kind"] == "DaemonSet"
    ]
    assert {each["image"] for pod in pods for each in pod["containers"]} == {f"{IMAGE}:{version}"}
    with tarfile.open(packages[".tgz"]) as chart:
        assert "gpuslice/LICENSE" in chart.getnames()


def test_the_checksums_cover_every_package(packages):
    assert set(packages) == {".deb", ".gz", ".whl", ".tgz", "SHA256SUMS"}
    assert set(packages["SHA256SUMS"].read_text().splitlines()) == {
        f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}"
        for file in packages.values()
        if file.suffix
    }
