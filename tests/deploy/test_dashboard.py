"""The Grafana dashboard's queries, against a real scrape."""

import json
import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.adapters import module_flags, save_adapter
from support.proposers import speculation_flags
from support.server import ROOT, Server

DASHBOARD = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]


@pytest.fixture(scope="module")
def samples(tiny, tmp_path_factory):
    """After a request that drafts with an adapter. Prometheus adds the label `instance`."""
    adapter = tmp_path_factory.mktemp("adapter")
    save_adapter(tiny, adapter)
    drafts = speculation_flags({"method": "ngram", "adaptive": False, "num_speculative_tokens": 3})
    with Server(tiny, *drafts, *module_flags({"tuned": adapter})) as server:
        body = {"model": "tuned", "prompt": [7] * 8, "allowed_token_ids": [7], "max_tokens": 32}
        server.post("/v1/completions", body).raise_for_status()
        families = text_string_to_metric_families(server.http.get("/metrics").text)
    return [s._replace(labels=s.labels | {"instance": "pod"}) for family in families for s in family.samples]


def test_every_metric_and_label_exists(samples):
    labels_of = {sample.name: set(sample.labels) for sample in samples}
    variables = [variable["query"] for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
    for query in variables + [f"{target['expr']} {target['legendFormat']}" for target in TARGETS]:
        names = re.findall(r"vllm:\w+", query)
        places = r"(\w+)=~", r"by \((\w+)\)", r"{{(\w+)}}", r", (\w+)\)$"
        labels = {label for place in places for label in re.findall(place, query)}
        assert set(names) <= labels_of.keys(), query
        assert "model_name" in labels <= labels_of[names[0]], query


def test_prometheus_gets_a_number_from_every_query(samples, tmp_path):
    def series(sample):
        labels = ",".join(f"{name}={json.dumps(value)}" for name, value in sample.labels.items())
        return {"series": f"{sample.name}{{{labels}}}", "values": f"0+{sample.value:f}x5"}  # It grows each minute.

    def check(target):
        query = re.sub(r"\$(model|instance)", ".*", target["expr"]).replace("$__rate_interval", "4m")
        return {"expr": f"count(({query}) >= 0) > bool 0", "eval_time": "5m", "exp_samples": [{"value": 1}]}

    case = {"interval": "1m", "input_series": [*map(series, samples)], "promql_expr_test": [*map(check, TARGETS)]}
    (tmp_path / "queries.json").write_text(json.dumps({"tests": [case]}))
    result = subprocess.run(["promtool", "test", "rules", tmp_path / "queries.json"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
