"""The dashboard and the alert rules in deploy/monitoring/."""

import json
import re
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from fakes import FAIL

FOLDER = Path(__file__).parents[2] / "deploy" / "monitoring"
PROMQL_WORDS = {"sum", "by", "or", "rate", "increase", "histogram_quantile", "label_values", "up", "instance"}


async def test_they_name_only_real_metrics_and_labels(server, monkeypatch):
    await server.speech(input="Hi", stream=True)
    await server.speech(input=FAIL)
    monkeypatch.setattr(server.service.model.admission, "admit", lambda *load: False)
    await server.speech(input="Hi", stream=True)
    families = text_string_to_metric_families((await server.http.get("/metrics")).text)
    samples = [sample for family in families for sample in family.samples]
    known = {name for sample in samples for name in (sample.name, *sample.labels)} | PROMQL_WORDS

    dashboard = json.loads((FOLDER / "grafana.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += [each["query"] for each in dashboard["templating"]["list"] if each["type"] == "query"]
    [group] = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
    for query in queries + [rule["expr"] for rule in group["rules"]]:
        names = set(re.findall(r"[a-z_]+", re.sub(r"\{.*?\}|\[.*?\]", "", query)))
        assert names - PROMQL_WORDS and names <= known, query
        for name, label, value in re.findall(r'(talkwire_\w+)\{(\w+)="(\w+)"', query):
            assert any(sample.name == name and sample.labels.get(label) == value for sample in samples), query
