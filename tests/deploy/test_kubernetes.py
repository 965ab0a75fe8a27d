"""The chart against a real kube-apiserver. No kubelet runs, so no pod starts."""

import json
import secrets

import pytest
import trustme

from tests.support.broker import free_port
from tests.support.chart import CHART, EVERYTHING_ON, render
from tests.support.programs import need, output, run, running
from tests.support.waiting import wait_until

pytestmark = pytest.mark.on_demand

NO_OPERATOR = {"serviceMonitor": {"enabled": False}, "prometheusRule": {"enabled": False}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A cluster on loopback, with a namespace that enforces the restricted Pod Security level."""
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    write_credentials(folder, port)
    etcd = [need("etcd"), f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    server = [
        need("kube-apiserver"),
        f"--etcd-servers={store}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=server.pem",
        "--tls-private-key-file=server.pem",
        "--token-auth-file=tokens.csv",
        "--service-account-issuer=test",
        "--service-account-key-file=server.pem",
        "--service-account-signing-key-file=server.pem",
    ]
    with (
        running([*etcd, f"--listen-peer-urls={peers}"], folder / "etcd.log", cwd=folder),
        running(server, folder / "apiserver.log", cwd=folder),
    ):
        config = f"--kubeconfig={folder / 'kubeconfig'}"
        wait_until(lambda: not run("kubectl", config, "get", "--raw=/readyz").returncode, "the API")
        output("kubectl", config, "create", "namespace", "news")
        level = "pod-security.kubernetes.io/enforce=restricted"
        output("kubectl", config, "label", "namespace", "news", level)
        output("kubectl", config, "create", "serviceaccount", "default")
        yield config


def write_credentials(folder, port):
    authority, token = trustme.CA(), secrets.token_hex()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        folder / "server.pem"
    )
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    context = {"cluster": "test", "user": "admin", "namespace": "news"}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": context}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))


def try_to_create(cluster, manifest):
    flags = ["--dry-run=server", "--validate=strict", "--filename=-"]
    return run("kubectl", cluster, "create", *flags, stdin=json.dumps(manifest))


def test_the_server_accepts_every_manifest_under_strict_validation(cluster):
    for manifest in render("n" * 53, EVERYTHING_ON | NO_OPERATOR).values():
        done = try_to_create(cluster, manifest)
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("kind", ["StatefulSet", "Job"])
def test_the_pods_meet_the_restricted_security_level(cluster, kind):
    spec = render("news", EVERYTHING_ON)[kind]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod"} | spec["template"]
    pod["metadata"]["name"] = "news-0"
    for claim in spec.get("volumeClaimTemplates", []):
        name = claim["metadata"]["name"]
        pod["spec"]["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
    done = try_to_create(cluster, pod)
    assert (done.returncode, done.stderr) == (0, "")
    del pod["spec"]["containers"][0]["securityContext"]
    assert "violates PodSecurity" in try_to_create(cluster, pod).stderr


def test_a_release_installs_and_upgrades(cluster):
    output("helm", cluster, "install", "news", CHART)
    output("helm", cluster, "upgrade", "news", CHART, "--set=replicas=3,settings.steps=5")
    spec = json.loads(output("kubectl", cluster, "get", "sts/news-edgewake", "-ojson"))["spec"]
    assert spec["replicas"] == 3
    assert '"steps" = 5' in spec["template"]["metadata"]["annotations"]["edgewake/settings"]


def test_no_worker_is_created_while_the_backfill_is_unfinished(cluster):
    flags = ["--set=backfill.enabled=true", "--timeout=3s"]
    assert run("helm", cluster, "install", "slow", CHART, *flags).returncode != 0
    selector = "--selector=app.kubernetes.io/instance=slow"
    made = output("kubectl", cluster, "get", "jobs,sts", selector, "-oname")
    assert made.split() == ["job.batch/slow-edgewake-backfill"]
