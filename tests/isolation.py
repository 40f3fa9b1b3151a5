"""Runs commands where the default directories, the processes and the network are their own."""

import functools
import os
import subprocess

import pytest

_UNSHARE = ["unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc"]
if os.geteuid() != 0:
    _UNSHARE.append("--map-root-user")


@functools.cache
def _allowed():
    return subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0


def run_isolated(script, cwd, env=None, seconds=300):
    """Runs a bash script, as root, with an empty /var/lib and /run. It stops at the first failure,
    and nothing that it starts outlives it. Both of its outputs are in the result's `stdout`."""
    if not _allowed():
        pytest.skip("namespaces are not allowed here")
    hide = "mount -t tmpfs -o mode=755 tmpfs /var/lib; mount -t tmpfs tmpfs /run\n"
    return subprocess.run(
        [*_UNSHARE, "bash", "-euo", "pipefail", "-c", hide + script],
        cwd=cwd,
        env={"PATH": os.environ["PATH"], "HOME": "/run", "TMPDIR": "/run", **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=seconds,
    )
