"""The alerts, the dashboard and the manual's tables, against promtool and a real Prometheus."""

import json
import math
import re
from itertools import islice
from pathlib import Path
from string import Template
from urllib.parse import urlencode

import yaml
from prometheus_client.metrics import MetricWrapperBase

from edgewake.worker.observability import metrics, service_metrics
from tests.support.broker import free_port
from tests.support.chart import CHART
from tests.support.click_stream import clicks
from tests.support.manual import table
from tests.support.programs import fetch, need, output, running
from tests.support.waiting import eventually

ALERTS = CHART / "files/alerts.yaml"
ALERT_TESTS = Path(__file__).with_name("alerts.test.yaml")
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
VARIABLES = {"namespace": ".*", "__rate_interval": "1m"}


def test_promtool_accepts_the_rules_and_each_fires_when_it_should():
    assert f"{len(RULES)} rules found" in output("promtool", "check", "rules", ALERTS)
    assert "SUCCESS" in output("promtool", "test", "rules", ALERT_TESTS)
    cases = yaml.safe_load(ALERT_TESTS.read_text())["tests"]
    checks = [check for case in cases for check in case.get("alert_rule_test", [])]
    fired = {check["alertname"] for check in checks if check["exp_alerts"]}
    assert fired == {rule["alert"] for rule in RULES}


def test_the_manual_lists_every_alert():
    listed = [row[:2] for row in table("operations.md", "Alerts")]
    assert listed == [[rule["alert"], rule["labels"]["severity"]] for rule in RULES]


def test_the_manual_lists_every_metric_with_its_type_and_meaning():
    defined = {
        (family.name + "_total" * (family.type == "counter"), family.type, family.documentation)
        for metric in (*vars(metrics).values(), *vars(service_metrics).values())
        if isinstance(metric, MetricWrapperBase)
        for family in metric.describe()
    }
    assert set(map(tuple, table("operations.md", "Metrics"))) == defined


def test_every_query_finds_data_in_a_prometheus_that_scrapes_a_worker(deploy, tmp_path):
    worker, service, tensor, server = (f"127.0.0.1:{free_port()}" for _ in range(4))
    config = {
        "global": {"scrape_interval": "500ms"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [
            {"job_name": "news", "static_configs": [{"targets": [worker, service]}]},
            {"job_name": "visits", "static_configs": [{"targets": [tensor]}]},
        ],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    command = [need("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    deployment, events = deploy(), clicks()
    deployment.start(http=worker).wait_for_log("restored")
    deployment.spawn("serve", http=service)
    deploy(topic=deployment.topics.input, model="tensor", modes=["src", "dst", "hour"]).start(
        http=tensor
    )

    def values(query: str) -> list[float]:
        job = "visits" if "edgewake_quality_fit" in query else "news"
        filled = urlencode({"query": Template(query).substitute(VARIABLES, job=job)})
        body = fetch(f"http://{server}/api/v1/query?{filled}")
        return (
            [float(one["value"][1]) for one in json.loads(body)["data"]["result"]] if body else []
        )

    def all_find_data() -> None:
        deployment.send(islice(events, 200))
        found = {query: values(query) for query in queries()}
        assert [query for query, got in found.items() if not got or math.isnan(sum(got))] == []

    with running([*command, f"--web.listen-address={server}"], tmp_path / "log", cwd=tmp_path):
        eventually(all_find_data, patience=90)
        deployment.wait_until(
            lambda: values('edgewake_events_total{job="news"}') == [len(deployment.sent)],
            "the count of events",
        )


def queries() -> list[str]:
    """The panels' queries, and every selector in a variable or an alert."""
    panels = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    others = [variable["query"] for variable in DASHBOARD["templating"]["list"]]
    others += [rule["expr"] for rule in RULES]
    return panels + re.findall(r"edgewake_\w+(?:\{.*?\})?", " ".join(others))
