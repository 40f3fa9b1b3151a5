"""Everything builds for arm64, and a program gets its slice there, under emulation."""

import pytest
from harness import BUILD, GIB, ROOT, Program, eventually
from kube_sandbox import run

SYSROOT = ROOT / ".deps/arm64"
CROSS = BUILD / "arm64"
QEMU = ("qemu-aarch64-static", "-L", SYSROOT)

pytestmark = pytest.mark.skipif(not SYSROOT.exists(), reason="run 'scripts/install-deps cross'")


def test_a_program_is_held_to_its_slice(tmp_path):
    options = ("-DGPUSLICE_TESTS=OFF", "-DCMAKE_BUILD_TYPE=None")  # Unoptimised is twice as quick.
    run("cmake", "-S", ROOT, "-B", CROSS, "-GNinja", "--toolchain", "cmake/arm64.cmake", *options)
    run("cmake", "--build", CROSS)
    state = ("--state-dir", tmp_path)
    agent = Program(*QEMU, CROSS / "bin/gpuslice-agent", *state, "--simulate", "1x8Gi")
    try:
        eventually(lambda: " serves " in agent.errors() or agent.process.poll(), "the agent")
        assert agent.process.poll() is None, agent.errors()
        tenant = (*QEMU, CROSS / "testbin/tenant", "info", "alloc a 1024", "alloc b 1024")
        said = run(*QEMU, CROSS / "bin/gpuslice", "run", *state, "--memory", "2Gi", "--", *tenant)
    finally:
        agent.kill()
    assert f"total={2 * GIB} " in said
    assert said.endswith("alloc a 1024: ok\nalloc b 1024: CUDA_ERROR_OUT_OF_MEMORY\n")
