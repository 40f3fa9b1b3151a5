"""What a real Prometheus learns from the agent and the plugin, through the chart's settings."""

import json
import re
import shutil

import pytest
from harness import GIB, MIB, ROOT, eventually
from kube_sandbox import run
from prometheus import monitoring_objects, running_prometheus

pytestmark = pytest.mark.skipif(
    shutil.which("prometheus") is None,
    reason="Prometheus is not installed; run scripts/install-deps test",
)

# What Grafana would put in the dashboard's queries.
VARIABLES = {"$node": "sandbox", "$namespace": "default", "$__rate_interval": "1m"}


@pytest.fixture(scope="module")
def objects(node):
    return monitoring_objects(node)


@pytest.fixture(scope="module")
def watched(node, objects, tmp_path_factory):
    """A Prometheus that has scraped two pods. The tests share them, since that takes a while."""
    try:
        node.configure({}, "deviceplugin")
        with running_prometheus(node, objects, tmp_path_factory.mktemp("prometheus")) as prometheus:
            pods = {"small": node.tenant("small", 4), "large": node.tenant("large", 10)}
            assert pods["small"].running().ask("alloc a 1024") == "ok"
            assert pods["large"].running().ask("alloc a 6144") == "ok"
            assert pods["small"].ask("alloc b 4096") == "CUDA_ERROR_OUT_OF_MEMORY"
            node.sim_control("xid", 0, 13)  # An application's fault: counted, and harmless.
            # The two programs are scraped apart, each at a moment of its own.
            eventually(lambda: prometheus.query("gpuslice_gpu_xids_total"), "the XID's scrape")
            eventually(lambda: prometheus.query("gpuslice_plugin_tokens"), "the plugin's scrape")
            yield prometheus, pods
    finally:
        node.clear()


def by_pod(prometheus, expression):
    series = prometheus.query(expression)
    assert all(
        (x["namespace"], x["container"], x["node"]) == ("default", "main", "sandbox")
        for x, _ in series
    ), series
    return {labels["pod"]: value for labels, value in series}


def value(prometheus, expression):
    ((_, number),) = prometheus.query(expression)
    return number


def test_its_answers_match_what_the_pods_allocated(node, watched):
    prometheus, pods = watched

    def told(pod):
        total, free = map(int, re.findall(r"\d+", pod.ask("info")))
        return total - free

    used = {name: told(pod) for name, pod in pods.items()}
    assert used["large"] - used["small"] == 5120 * MIB  # Their contexts are alike.
    assert GIB < used["small"] < 2 * GIB
    eventually(lambda: by_pod(prometheus, "gpuslice_slice_used_bytes") == used, "the use to show")
    sizes = {"small": 4 * GIB, "large": 10 * GIB}
    assert by_pod(prometheus, "gpuslice_slice_size_bytes") == sizes
    assert by_pod(prometheus, "gpuslice_slice_requested_bytes") == sizes
    assert by_pod(prometheus, "gpuslice_slice_refusals_total") == {"small": 1, "large": 0}
    assert value(prometheus, "sum(gpuslice_gpu_reserved_bytes)") == 14 * GIB
    assert value(prometheus, "sum(gpuslice_gpu_used_bytes)") == sum(used.values())
    offered = 'gpuslice_plugin_tokens{state="offered"}'
    eventually(lambda: value(prometheus, offered) == node.allocatable(), "the offer to show")
    assert value(prometheus, 'count(up{job="gpuslice", node="sandbox"})') == 2


@pytest.mark.usefixtures("watched")
@pytest.mark.parametrize("program", ["agent", "plugin"])
def test_promtool_finds_no_fault_and_the_docs_name_every_metric(node, program):
    page = node.scrape(program)
    run("promtool", "check", "metrics", input=page)
    names = re.findall(r"^# TYPE gpuslice_(\w+)", page, re.MULTILINE)
    assert names
    docs = (ROOT / "docs/metrics.md").read_text()
    assert not [n for n in names if f"`{re.sub('^(slice|gpu|plugin)_', '', n)}`" not in docs]


def test_every_query_of_the_dashboard_returns_data(watched, objects):
    prometheus, _ = watched
    dashboard = json.loads(objects["ConfigMap"]["data"]["gpuslice.json"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(queries) >= len(dashboard["panels"]) > 0
    for query in queries:
        query = re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query)
        eventually(lambda query=query: prometheus.query(query), f"data from {query}")
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            metric, label = re.fullmatch(
                r"label_values\((\w+), (\w+)\)", variable["query"]
            ).groups()
            values = {labels[label] for labels, _ in prometheus.query(metric)}
            assert values == {VARIABLES[f"${variable['name']}"]}


def test_the_alerts_read_metrics_that_exist_and_a_sound_node_raises_none(watched):
    prometheus, _ = watched

    def rules():
        (group,) = (g for g in prometheus.api("rules")["groups"] if g["name"] == "gpuslice")
        return group["rules"]

    for metric in {m for rule in rules() for m in re.findall(r"gpuslice_\w+", rule["query"])}:
        assert prometheus.query(metric), metric
    eventually(
        lambda: {(rule["health"], rule["state"]) for rule in rules()} == {("ok", "inactive")},
        "every alert to be evaluated, and silent",
    )


def test_a_slices_series_end_with_it(node, watched):
    prometheus, _ = watched
    pod = node.tenant("brief", 1)
    eventually(lambda: prometheus.query('{pod="brief"}'), "its series to begin")
    pod.delete("--wait=false")
    eventually(lambda: not prometheus.query('{pod="brief"}'), "its series to end")
