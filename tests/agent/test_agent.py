"""A running agent with tenants: status, resizing, metrics, restarts and the watchdog."""

import re
import subprocess
import urllib.error

import pytest
from harness import GIB, MIB, eventually

OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"
LABEL = r'([a-z_]+)="((?:[^"\\\n]|\\["\\n])*)"'


@pytest.fixture
def agent(start_agent):
    return start_agent("--simulate", "1x8Gi")


def total(tenant):
    return int(re.search(r"total=(\d+)", tenant.do("info"))[1])


def scrape(agent):
    """Has promtool check the page, and returns its (name, labels) pairs."""
    page = agent.get("/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)
    series = []
    for name, text in re.findall(r"^([a-z_]+)(.*) \S+$", page, re.MULTILINE):
        labels = {key: re.sub(r"\\(.)", r"\1", value) for key, value in re.findall(LABEL, text)}
        assert (name, labels) not in series
        series.append((name, labels))
    return series


def test_status_as_text_and_as_json(agent):
    assert "No slices." in agent.cli("status").stdout
    tenant = agent.tenant("--name trainer --memory 4Gi --max-memory 5Gi")
    assert tenant.do("alloc a 1024") == "ok"
    assert tenant.do("alloc b 8192") == OUT_OF_MEMORY

    text = agent.cli("status").stdout
    assert "(simulated)" in text
    assert re.search(r"\[A+a+\.+\]\n  4 GiB of 7\.\d+ GiB reserved, 1\.\d+ GiB in use", text)
    assert re.search(r"\nA +trainer +0 +4 GiB +1\.\d+ GiB +1 +1 +0 +0 +grows to 5 GiB\n", text)
    assert "no IMEX channel" in text

    status = agent.status()
    (gpu,), (trainer,) = status["gpus"], status["slices"]
    assert status["simulated"]
    assert gpu["reserved_bytes"] == trainer["bytes"] == 4 * GIB
    assert trainer["shares"][0]["gpu_uuid"] == gpu["uuid"]
    assert tenant.do("info") == f"total={4 * GIB} free={4 * GIB - gpu['used_bytes']}"


def test_a_resize_moves_the_limit_and_keeps_the_data(agent):
    tenant = agent.tenant("--name t --memory 2Gi")
    assert tenant.do("alloc kept 8") == tenant.do("fill kept 9") == "ok"
    assert tenant.do("alloc big 2048") == OUT_OF_MEMORY
    assert agent.cli("resize", "t", "4Gi").stdout == "t is now 4 GiB\n"
    assert total(tenant) == 4 * GIB
    assert tenant.do("alloc big 2048") == tenant.do("free big") == "ok"
    assert agent.cli("resize", "t", "1Gi").returncode == 0, "the cached chunks are recalled"
    assert total(tenant) == GIB
    assert tenant.do("check kept 9") == "ok"
    assert agent.metric("gpuslice_slice_resizes_total", slice="t") == 2
    assert agent.metric("gpuslice_gpu_reserved_bytes") == GIB


@pytest.mark.parametrize(("size", "why"), [("1Gi", "is in use"), ("9Gi", "no slice has reserved")])
def test_a_refused_resize_shows_everywhere_until_one_succeeds(agent, size, why):
    tenant = agent.tenant("--name t --memory 2Gi")
    assert tenant.do("alloc a 1024") == "ok"
    done = agent.cli("resize", "t", size)
    assert (done.returncode, done.stdout) == (1, "")
    for text in (done.stderr, agent.cli("status").stdout, agent.log()):
        assert why in text
    eventually(lambda: why in tenant.errors(), "run to pass the refusal on")
    assert agent.metric("gpuslice_slice_resize_refused", slice="t") == 1
    assert total(tenant) == 2 * GIB

    assert agent.cli("resize", "t", "3Gi").returncode == 0
    assert agent.metric("gpuslice_slice_resize_refused", slice="t") == 0
    assert why not in agent.cli("status").stdout


@pytest.mark.parametrize("allocator", ["arena", "driver"])
def test_a_slice_grows_by_itself_up_to_its_ceiling(agent, allocator):
    tenant = agent.tenant(f"--memory 1Gi --max-memory 3Gi --allocator {allocator}")
    assert tenant.do("alloc a 1024") == "ok"
    assert GIB < total(tenant) < 2 * GIB
    assert tenant.do("alloc b 1400") == "ok"
    assert tenant.do("alloc c 256") == OUT_OF_MEMORY
    assert total(tenant) == 3 * GIB


def test_metrics_are_valid_whatever_the_name_and_end_with_the_slice(agent):
    name = 'é"},x="\\n{%s}#'
    tenant = agent.tenant(f"--name {name} --memory 2Gi")
    assert tenant.do("alloc a 512") == "ok"
    series = scrape(agent)
    assert {labels["slice"] for _, labels in series if "slice" in labels} == {name}
    assert agent.metric("gpuslice_build_info", simulated="true") == 1
    assert agent.metric("gpuslice_slice_size_bytes") == 2 * GIB
    assert agent.metric("gpuslice_slice_used_bytes") > GIB
    assert agent.slice(name)
    assert tenant.wait() == 0
    assert not [metric for metric, _ in scrape(agent) if metric.startswith("gpuslice_slice_")]
    assert agent.metric("gpuslice_gpu_used_bytes") == 0


def test_health_pages(agent):
    assert agent.get("/healthz") == agent.get("/readyz") == "ok\n"
    with pytest.raises(urllib.error.HTTPError, match="404"):
        agent.get("/ledger")


def test_the_agent_makes_no_context(agent):
    assert agent.cli("run", "--memory", "1Gi", "true").returncode == 0
    assert int(agent.simulator("calls", "cuMemCreate")) > 0
    for function in ("cuCtxCreate", "cuDevicePrimaryCtxRetain"):
        assert int(agent.simulator("calls", function)) == 0
    (gpu,) = agent.status()["gpus"]
    assert gpu["total_bytes"] - gpu["capacity_bytes"] < 400 * MIB


def test_a_new_slice_reads_zeros(start_agent):
    agent = start_agent("--simulate", "1x1200Mi")
    for commands in (["alloc a 128", "fill a 7"], ["alloc a 128", "check a 0"]):
        tenant = agent.tenant("--memory 800Mi")
        assert [tenant.do(command) for command in commands] == ["ok", "ok"]
        assert tenant.wait() == 0


def test_a_process_that_bypasses_the_shim_is_killed_with_the_reason(agent):
    neighbour = agent.tenant("--memory 2Gi")
    assert neighbour.do("alloc a 8") == neighbour.do("fill a 3") == "ok"
    greedy = agent.tenant("--name greedy --memory 1Gi")
    greedy.send("bypass 4096")
    assert greedy.wait() == 137
    assert re.search(r'killed because process \d+ \("tenant"\) .* over its 1 GiB', greedy.errors())
    assert "KilledOverLimit" in agent.log()
    assert neighbour.do("check a 3") == neighbour.do("alloc b 1400") == "ok"


def test_it_is_only_reported_if_the_operator_says_so(start_agent):
    agent = start_agent("--simulate", "1x8Gi", "--over-limit", "report")
    greedy = agent.tenant("--memory 1Gi")
    assert greedy.do("bypass 768") == "ok"
    eventually(lambda: "over its 1 GiB" in greedy.errors(), "the report")
    assert greedy.do("alloc a 2") == OUT_OF_MEMORY
    assert agent.metric("gpuslice_slice_kills_total") == 0
    assert greedy.wait() == 0
