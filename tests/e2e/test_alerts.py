"""The alert rules, their runbooks and the dashboard, against Prometheus' tools and a real server."""

import json
import re

import yaml

from api import ROOT
from fleet import RemoteWorker
from harness import task

MONITORING = ROOT / "helm/drover/monitoring"
CASES = ROOT / "tests/e2e/alert_cases.yaml"
RULES = [rule for group in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
         for rule in group["rules"]]
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
# Prometheus adds these itself.
TARGET_LABELS = {"job", "instance", "namespace"}


def test_rules_fire_when_they_should_and_only_then(sandbox):
    sandbox.run("promtool", "test", "rules", CASES)


def test_every_alert_has_a_case_that_fires_and_one_that_does_not():
    cases = {(case["alertname"], bool(case.get("exp_alerts")))
             for test in yaml.safe_load(CASES.read_text())["tests"] for case in test["alert_rule_test"]}
    assert cases == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_every_alert_leads_to_its_runbook():
    headings = re.findall(r"^### (\w+)$", (ROOT / "docs/alerts.md").read_text(), re.MULTILINE)
    assert {rule["alert"]: rule["annotations"]["runbook"] for rule in RULES} == {
        heading: f"docs/alerts.md#{heading.lower()}" for heading in headings}


def test_the_dashboards_queries_are_promql(sandbox):
    rules = [{"record": f"panel{n}", "expr": query.replace("$__rate_interval", "1m")}
             for n, query in enumerate(PANEL_QUERIES)]
    (sandbox.folder / "panels.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    sandbox.run("promtool", "check", "rules", "panels.yaml")


def test_composes_prometheus_configuration_is_valid(sandbox):
    sandbox.run("promtool", "check", "config", "--syntax-only", ROOT / "docker/prometheus.yaml")


def test_every_series_and_label_that_they_use_is_exported(sandbox, server):
    worker = RemoteWorker(sandbox, "remote", [server])
    server.run(task("noop"))
    exported = [(sample.partition("{")[0], dict(re.findall(r'(\w+)="([^"]*)"', sample)))
                for sample in server.metrics() | worker.metrics()]
    variables = [variable["query"] for variable in DASHBOARD["templating"]["list"]
                 if variable["type"] == "query"]
    for query in [rule["expr"] for rule in RULES] + PANEL_QUERIES + variables:
        selectors = re.findall(r"(drover_\w+)(\{[^}]*\})?", query)
        assert selectors, query
        labels_seen = set(TARGET_LABELS)
        for name, matchers in selectors:
            wanted = set(re.findall(r'(\w+)="([^"]*)"', matchers))
            matches = [labels for sample, labels in exported if sample == name and wanted <= labels.items()]
            assert matches, f"nothing is exported as {name}{matchers}"
            labels_seen.update(*matches)
        for grouping in re.findall(r"\b(?:by|without) \(([^)]*)\)", query):
            assert set(grouping.split(", ")) <= labels_seen, query
