"""The chart's pods, started from their rendered command, environment and settings."""

from itertools import islice

from tests.support.broker import free_port
from tests.support.chart import render, start_pod
from tests.support.click_stream import clicks
from tests.support.programs import fetch, request
from tests.support.promises import check_promises
from tests.support.waiting import PATIENCE

TOKEN = "a-token-of-enough-length"
SECRETS = {"serve": {"token": TOKEN}} | {
    "kafka-user": {"rack": "rack-from-a-secret"},
    "kafka-ca": {"ca.crt": ""},
}


def test_the_rendered_backfill_and_worker_learn_the_topic_and_pass_their_probes(deploy, tmp_path):
    deployment, events, port = deploy(partitions=2), clicks(), free_port()
    values = {
        "settings": {"brokers": deployment.settings.brokers, "topic": deployment.topics.input},
        "listen": {"host": "127.0.0.1", "port": port},
        "backfill": {"enabled": True, "args": ["--from-offset", "0"]},
        "secretEnv": {"EDGEWAKE_KAFKA__CLIENT_RACK": {"name": "kafka-user", "key": "rack"}},
        "serve": {"enabled": True, "port": free_port(), "token": {"name": "serve", "key": "token"}},
        "secretFiles": ["kafka-ca"],
    }
    manifests = render(deployment.name, values)
    deployment.send(islice(events, 500))
    job = manifests["Job"]["spec"]["template"]
    with start_pod(job, "backfill-x7k2p", tmp_path / "backfill", SECRETS) as backfill:
        assert backfill.wait(PATIENCE) == 0
    assert deployment.lag(deployment.topics.input) == 0

    pod = manifests["StatefulSet"]["spec"]["template"]
    name = manifests["StatefulSet"]["metadata"]["name"] + "-0"
    with start_pod(pod, name, tmp_path / "worker", SECRETS) as worker:
        for url in probe_urls(pod):
            deployment.wait_until(lambda url=url: worker.poll() is not None or fetch(url), url)
        assert worker.poll() is None
        deployment.send(islice(events, 500))
        deployment.wait_until_caught_up()
        group = deployment.admin.describe_consumer_groups([deployment.name])[deployment.name]
        assert [member.group_instance_id for member in group.result().members] == [name]
        worker.terminate()
        assert worker.wait(pod["spec"]["terminationGracePeriodSeconds"]) == 0
    check_promises(deployment)
    assert (tmp_path / "worker/var/lib/edgewake/state" / deployment.name / "rocksdb").is_dir()

    pod, url = (
        manifests["serve Deployment"]["spec"]["template"],
        "http://127.0.0.1:{port}/v1/recommend",
    )
    with start_pod(pod, "serve-x7k2p", tmp_path / "serve", SECRETS) as serve:
        for probe in probe_urls(pod):
            deployment.wait_until(
                lambda probe=probe: serve.poll() is not None or fetch(probe), probe
            )
        assert request(url.format(**values["serve"]))[0] == 401
        assert len(request(url.format(**values["serve"]), token=TOKEN)[1]["items"]) == 10
        serve.terminate()
        assert serve.wait(PATIENCE) == 0


def probe_urls(pod: dict) -> list[str]:
    (container,) = pod["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    gets = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness")]
    return [f"http://127.0.0.1:{ports[get['port']]}{get['path']}" for get in gets]
