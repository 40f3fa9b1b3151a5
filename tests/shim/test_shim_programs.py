"""The situations in which programs break, or escape their limit, under GPU sharing."""

import shutil
import subprocess

import pytest
from harness import GIB, MIB, TENANT, eventually
from shim_harness import (
    ALLOCATORS,
    LINKED_OUTPUT,
    LINKED_TENANT,
    OUT_OF_MEMORY,
    SHIM_TEST,
    VIEW,
    figures,
    passed,
    run,
    with_context,
)

IN_SHIM_TEST = {
    "cuda_is_reached_by_get_proc_address": "ProcAddress.*",
    "mem_create_for_host_memory_with_no_context": "Vmm.HostMemory*",
    "allocation_from_an_explicit_pool": "*/OwnPool",
    "allocation_inside_a_captured_graph": "*/Graph:Capture.*",
    "past_the_limit": "*.IsRefused*",
    "odd_arguments_and_foreign_pointers": "*.OddArguments*:*.BadArguments*",
    "tensors_shared_between_processes": "Ipc.*:Pointers.HaveTheAttributes*",
    "memory_is_registered_for_rdma": "Pointers.*Rdma",
    "fork_before_or_after_init_and_exec": "Processes.AChildForked*:Processes.Exec*",
    "kill_9_in_the_middle_of_an_allocation": "Processes.OneKilled*",
    "two_processes_that_each_want_60_percent": "Processes.TheSecondToWant*",
}


@pytest.fixture
def agent(start_agent):
    return start_agent("--simulate", "2x16Gi")


@pytest.mark.parametrize("situation", IN_SHIM_TEST)
def test_situation(situation):
    output = run(SHIM_TEST, f"--gtest_filter={IN_SHIM_TEST[situation]}")
    assert passed(output) and "SKIPPED" not in output


def test_a_program_that_never_uses_cuda_is_unaffected(tmp_path):
    source = '#include <stdio.h>\nint main(void) { puts("static"); }'
    build = ["cc", "-static", "-xc", "-", "-o", tmp_path / "static"]
    subprocess.run(build, input=source, text=True, check=True)
    assert run(tmp_path / "static") == "static\n"
    maps = run("sh", "-c", "cat /proc/$$/maps")
    assert "libc." in maps and "libcuda" not in maps


@pytest.mark.parametrize("options", ["", "-Wl,-z,now", "-no-pie -fno-pic"])
def test_cuda_is_reached_by_linking(tmp_path, options):
    program = tmp_path / "linked"
    script = f"cc {options} {LINKED_TENANT} -o {program} -L{VIEW} -lcuda && {program}"
    assert run("sh", "-c", script) == LINKED_OUTPUT


def test_cuda_is_reached_by_dlopen(agent):
    tenant = agent.tenant("--memory 4Gi")
    assert tenant.do("alloc a 4096") == OUT_OF_MEMORY
    assert tenant.do("alloc a 3072") == "ok"


def test_cuda_is_reached_by_ctypes(agent):
    tenant = with_context(agent, "--memory 4Gi")
    assert tenant.do("alloc 4096") == tenant.do("create 4096") == OUT_OF_MEMORY
    assert tenant.do("alloc 1024") == tenant.do("create 1024") == "ok"


def test_a_program_with_a_libcuda_of_its_own_is_charged_and_reported(start_agent, tmp_path):
    agent = start_agent("--simulate", "1x16Gi", "--on-demand")
    shutil.copy(agent.state / "sim/libcuda.so.1", tmp_path)
    for name in ("machine", "dev"):
        (tmp_path / name).symlink_to(agent.state / "sim" / name)
    own = f"LD_LIBRARY_PATH={tmp_path}"
    tenant = agent.run("--name own --memory 4Gi", "env", own, TENANT, "-")
    assert tenant.do("alloc a 1024") == "ok"
    eventually(lambda: agent.slice("own")["shares"][0]["used_bytes"] > GIB, "the charge")
    eventually(lambda: "without gpuslice's libcuda.so.1" in tenant.errors(), "the warning")


def test_edited_variables_leave_the_same_limit():
    """Outside a container only the loader needs one, to find the shim at all."""
    edits = "CUDA_VISIBLE_DEVICES=0 NVIDIA_VISIBLE_DEVICES=all GPUSLICE_MEMORY=80Gi LD_PRELOAD="
    script = f"exec env -i LD_LIBRARY_PATH={VIEW} {edits} {TENANT} info 'alloc a 4096'"
    info, allocation = run("sh", "-c", script).splitlines()
    assert figures(info)["total"] == 4 * GIB
    assert allocation.endswith(OUT_OF_MEMORY)


@pytest.mark.parametrize("files", [1024, 24])
def test_a_low_limit_of_open_files_and_a_70_gib_slice(files):
    commands = ["alloc a 71000", "free a"] + [f"alloc b{i} 64" for i in range(1100)]
    limited = f'ulimit -n {files} && exec "$@"'
    flags = "--simulate 1x80Gi --memory 70Gi"
    output = run("sh", "-c", limited, "sh", TENANT, *commands, flags=flags)
    assert output.splitlines() == [f"{command}: ok" for command in commands]


def test_a_missing_slice_never_gives_the_whole_gpu(agent):
    script = f"rm {VIEW}/gpuslice/slice && exec {TENANT} -"
    tenant = agent.run("--memory 4Gi", "sh", "-c", script)
    assert tenant.do("info") == tenant.do("alloc a 2") == "CUDA_ERROR_NO_DEVICE"
    assert "total=" not in tenant.do("nvml")
    assert tenant.errors().count("there is no slice") == 1


def test_a_missing_socket_never_gives_the_whole_gpu(agent):
    tenant = agent.run("--name late --memory 4Gi", TENANT, "-")
    directory = agent.state / "slices" / eventually(lambda: agent.slice("late"), "it")["spec"]["id"]
    (directory / "socket").rename(directory / "aside")
    tenant.send("info")
    eventually(lambda: "waiting for the agent" in tenant.errors(), "the complaint")
    (directory / "aside").rename(directory / "socket")
    assert figures(tenant.line())["total"] == 4 * GIB


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("visible", ["1", "1,0"])
def test_visible_devices_hide_or_reorder_the_slices_gpus(agent, allocator, visible):
    flags = f"--name two --gpus 2 --memory 8Gi --allocator {allocator}"
    tenant = with_context(agent, flags, "env", f"CUDA_VISIBLE_DEVICES={visible}")
    assert tenant.do("alloc 1024") == tenant.do("create 1024") == "ok"
    assert tenant.do("alloc 2048") == OUT_OF_MEMORY
    used = {share["gpu_uuid"]: share["used_bytes"] for share in agent.slice("two")["shares"]}
    first, second = (used[gpu["uuid"]] for gpu in agent.status()["gpus"])
    assert first == (4 * MIB if "0" in visible else 0)
    assert second > 2 * GIB


@pytest.mark.parametrize(("outside", "inside"), [(None, "unset"), ("7", "0,1"), ("GPU-x", "0,1")])
def test_visible_devices_are_numbers_or_unset(agent, monkeypatch, outside, inside):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    env = {"CUDA_VISIBLE_DEVICES": outside} if outside else None
    script = f'echo "${{CUDA_VISIBLE_DEVICES-unset}}"; {TENANT} devices'
    program = agent.run("--gpus 2 --memory 4Gi", "sh", "-c", script, env=env)
    assert [program.line(), program.line()] == [inside, "devices: 2"]


def test_many_processes_start_together():
    only = "--gtest_filter=Processes.ManyThatStartTogether*"
    assert passed(run(SHIM_TEST, only, flags="--simulate 1x80Gi --memory 16Gi")) == 1


@pytest.mark.parametrize("way", ["alloc", "create"])
def test_a_framework_takes_90_percent_and_then_grows_unannounced(agent, way):
    tenant = with_context(agent, "--name jax --memory 10Gi")
    assert tenant.do(f"{way} 9216") == "ok"
    before = int(tenant.do("free_mib"))
    assert tenant.do("grow 300") == "ok"
    assert {int(tenant.do("free_mib")) for _ in range(50)} == {before - 300}
    assert int(tenant.do("fill 50 2")) == before - 300
    assert agent.slice("jax")["kills"] == 0


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_nvml_mem_get_info_status_and_metrics_give_one_figure(agent, allocator):
    neighbour = agent.tenant("--memory 4Gi")
    tenant = agent.tenant(f"--name one --memory 4Gi --allocator {allocator}")
    assert neighbour.do("alloc a 2000") == "ok"
    assert [tenant.do(step) for step in ("alloc a 700", "alloc b 300", "free a")] == ["ok"] * 3
    info = figures(tenant.do("info"))
    expected = {"total": 4 * GIB, "used": info["total"] - info["free"]}
    assert 300 * MIB < expected["used"] < GIB
    assert figures(tenant.do("nvml")) == expected
    share = agent.slice("one")["shares"][0]
    assert {"total": share["bytes"], "used": share["used_bytes"]} == expected
    assert agent.metric("gpuslice_slice_used_bytes", slice="one") == expected["used"]
