"""The alerts, by Prometheus's rule tester, and the objects that carry them and the dashboard."""

import json
import re
import shutil
import subprocess

import pytest
import yaml
from harness import GIB, ROOT

NODE = {"job": "gpuslice", "instance": "pod:9410", "node": "n1"}
GPU = NODE | {"gpu_uuid": "GPU-1"}
SLICE = NODE | {"slice": "ml/train/main", "namespace": "ml", "pod": "train", "container": "main"}
# For each alert: its metric and labels, the value when all is well, the value and its change each
# minute when it isn't, and the minutes until it fires.
FAULTS = {
    "GpusliceDown": ("up", NODE, 1, "0+0", 5),
    "GpuslicePluginNotRegistered": ("gpuslice_plugin_registered", NODE, 1, "0+0", 5),
    "GpusliceGpuUnhealthy": ("gpuslice_gpu_healthy", GPU, 1, "0+0", 5),
    "GpusliceLedgerUnhealthy": ("gpuslice_ledger_healthy", NODE, 1, "0+0", 5),
    "GpusliceKeeperDisconnected": ("gpuslice_keeper_connected", NODE, 1, "0+0", 10),
    "GpusliceMemoryMissing": ("gpuslice_slice_missing_bytes", SLICE | GPU, 0, f"{GIB}+0", 5),
    "GpusliceProcessWithoutSlice": ("gpuslice_gpu_processes_without_slice", GPU, 0, "1+0", 10),
    "GpusliceProcessKilled": ("gpuslice_slice_kills_total", SLICE, 0, "1+0", 0),
    "GpusliceSliceThrottled": ("gpuslice_slice_throttled_total", SLICE, 0, "1+1", 10),
    "GpuslicePodsWaiting": ("gpuslice_plugin_waiting_pods", NODE, 0, "2+0", 15),
    "GpusliceStillDraining": ("gpuslice_draining", NODE, 0, "1+0", 360),
}
WELL_FOR = 400  # Minutes before each fault: longer than any alert waits.


@pytest.fixture(scope="module")
def rules(render):
    return render("metrics.prometheusRule.enabled=true")["PrometheusRule/gpuslice"]["spec"]


def series(metric, labels, values):
    pairs = ",".join(f'{name}="{value}"' for name, value in labels.items())
    return {"series": f"{metric}{{{pairs}}}", "values": values}


def case(rule):
    """Describes a test that the rule is silent until its fault has lasted, and then fires."""
    metric, labels, well, faulty, minutes = FAULTS[rule["alert"]]

    def expand(text):
        text = text.replace("{{ $value | humanize1024 }}", "1Gi")
        return re.sub(r"{{ \$labels\.(\w+) }}", lambda name: labels[name[1]], text)

    fired = {
        "exp_labels": labels | rule["labels"],
        "exp_annotations": {name: expand(text) for name, text in rule["annotations"].items()},
    }
    due = WELL_FOR + minutes
    return {
        "input_series": [series(metric, labels, f"{well}+0x{WELL_FOR - 1} {faulty}x{minutes + 1}")],
        "alert_rule_test": [
            {"alertname": rule["alert"], "eval_time": f"{time}m", "exp_alerts": alerts}
            for time, alerts in [(WELL_FOR - 1, []), (due - 1, []), (due, [fired])]
        ],
    }


def test_each_alert_fires_when_its_fault_has_lasted_and_not_before(rules, tmp_path):
    if shutil.which("promtool") is None:
        pytest.skip("promtool is not installed; run scripts/install-deps test")
    group, _ = rules["groups"]
    assert {rule["alert"] for rule in group["rules"]} == set(FAULTS)
    drained_node_needs_no_keeper = {
        "input_series": [
            series("gpuslice_keeper_connected", NODE, "0+0x30"),
            series("gpuslice_draining", NODE, "1+0x30"),
        ],
        "alert_rule_test": [{"alertname": "GpusliceKeeperDisconnected", "eval_time": "30m"}],
    }
    tests = [*map(case, group["rules"]), drained_node_needs_no_keeper]
    suite = {"rule_files": ["rules.yaml"], "tests": [{"interval": "1m"} | test for test in tests]}
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(suite))
    for command in ("check rules --lint-fatal rules.yaml", "test rules tests.yaml"):
        done = subprocess.run(
            ["promtool", *command.split()], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_a_namespace_is_charged_for_the_larger_of_each_slices_request_and_size(rules, tmp_path):
    sizes = {
        "grown": (10, 16, 59),
        "shrunk": (8, 2, 29),
    }  # And the minutes that each runs, less one.
    inputs = [
        series(
            f"gpuslice_slice_{name}_bytes", SLICE | {"slice": pod}, f"{gib * GIB}+0x{minutes} stale"
        )
        for pod, (requested, size, minutes) in sizes.items()
        for name, gib in (("requested", requested), ("size", size))
    ]
    check = {
        "expr": "round(sum_over_time(namespace:gpuslice_gib_hours:sum1m[30d]), 0.001)",
        "eval_time": "2h",
        "exp_samples": [{"labels": '{namespace="ml"}', "value": 16 + 8 / 2}],
    }
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    (tmp_path / "tests.yaml").write_text(
        yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [test]})
    )
    subprocess.run(["promtool", "test", "rules", "tests.yaml"], cwd=tmp_path, check=True)


def test_the_docs_list_each_alert():
    docs = (ROOT / "docs/metrics.md").read_text()
    assert set(re.findall(r"`(Gpuslice\w+)`", docs)) == set(FAULTS)


def test_nothing_needs_the_prometheus_operator_unless_asked_for(render):
    assert not [item for item in render().values() if "monitoring" in item["apiVersion"]]


def test_the_objects_have_the_labels_that_select_them(render):
    objects = render(
        "metrics.serviceMonitor.enabled=true,metrics.serviceMonitor.labels.release=a",
        "metrics.prometheusRule.enabled=true,metrics.prometheusRule.labels.release=b",
        "metrics.dashboard.enabled=true",
    )
    assert objects["ServiceMonitor/gpuslice"]["metadata"]["labels"]["release"] == "a"
    assert objects["PrometheusRule/gpuslice"]["metadata"]["labels"]["release"] == "b"
    config_map = objects["ConfigMap/gpuslice-dashboard"]
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert json.loads(config_map["data"]["gpuslice.json"])["panels"]
