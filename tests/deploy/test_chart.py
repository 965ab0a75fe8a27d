"""What the Helm chart renders, and what it refuses."""

import json
import tomllib

import pytest
import yaml

from tests.support.chart import CHART, EVERYTHING_ON, render
from tests.support.manual import ROOT
from tests.support.programs import output, run


@pytest.mark.parametrize("values", [{}, EVERYTHING_ON], ids=["defaults", "everything on"])
def test_the_chart_passes_strict_lint(values):
    report = output("helm", "lint", "--strict", CHART, "--values", "-", stdin=json.dumps(values))
    assert "0 chart(s) failed" in report


def test_the_chart_names_this_version_of_the_worker():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


def test_the_defaults_need_no_operator_and_run_no_backfill():
    assert render("news", {}).keys() == {"StatefulSet", "Service", "PodDisruptionBudget"}


@pytest.mark.parametrize(("version", "has_it"), [("1.26.9", False), ("1.27.3-eks-a5565ad", True)])
def test_a_drain_may_take_an_unready_pod_where_kubernetes_has_the_policy(version, has_it):
    text = output("helm", "template", "news", CHART, "--kube-version", version)
    [budget] = (one for one in yaml.safe_load_all(text) if one["kind"] == "PodDisruptionBudget")
    assert budget["spec"].get("unhealthyPodEvictionPolicy") == ("AlwaysAllow" if has_it else None)


def test_selectors_pick_the_workers_and_not_the_backfill():
    manifests = render("news", EVERYTHING_ON)
    worker, backfill, serve = (
        manifests[kind]["spec"]["template"]["metadata"]["labels"].items()
        for kind in ("StatefulSet", "Job", "serve Deployment")
    )
    for selector in (
        manifests["StatefulSet"]["spec"]["selector"]["matchLabels"].items(),
        manifests["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"].items(),
        manifests["Service"]["spec"]["selector"].items(),
    ):
        assert selector <= worker
        assert not selector <= backfill
        assert not selector <= serve
    assert manifests["serve Service"]["spec"]["selector"].items() == serve
    monitored = manifests["ServiceMonitor"]["spec"]["selector"]["matchLabels"]
    for kind in ("Service", "serve Service"):
        assert monitored.items() <= manifests[kind]["metadata"]["labels"].items()


def test_the_prometheus_rule_holds_the_tested_alerts():
    alerts = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert render("news", EVERYTHING_ON)["PrometheusRule"]["spec"] == alerts


def test_settings_reach_the_pod_as_they_were_written():
    settings = {
        "name": "other",
        "brokers": "a:1,b:2",
        "topic": "007",
        "max_nodes": 20_000_000,
        "drift": 0.25,
        "undirected": False,
        "log_format": "console",
        "modes": ["user", 'say "{{ hi }}"', "$(HOME)\n\\ é 🙂"],
        "kafka": {"security.protocol": "SSL", "sasl": {"mechanism": "PLAIN"}},
    }
    pod = render("news", {"settings": settings})["StatefulSet"]["spec"]["template"]
    assert tomllib.loads(pod["metadata"]["annotations"]["edgewake/settings"]) == settings


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 2}, "replica"),
        ({"serve": {"enabled": True}}, "serve.token"),
        ({"settings": {"token": "hunter2"}}, "token"),
        ({"replicas": -1}, "replicas"),
        ({"settings": {"instance_id": "same"}}, "instance_id"),
        ({"settings": {"kafka": {"sasl.password": "hunter2"}}}, "sasl.password"),
        ({"settings": {"kafka": {"sasl": {"password": "hunter2"}}}}, "password"),
        ({"secretEnv": {"EDGEWAKE_KAFKA__SASL_PASSWORD": "hunter2"}}, "secretEnv"),
    ],
)
def test_the_schema_refuses_a_wrong_value_by_name(values, named):
    done = run("helm", "template", "news", CHART, "--values", "-", stdin=json.dumps(values))
    assert done.returncode != 0
    assert named in done.stderr
    assert "hunter2" not in done.stderr
