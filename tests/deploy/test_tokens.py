"""Logins by token, on a real broker that closes a connection once its token has expired."""

import base64
import json
import os
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from urllib.parse import parse_qs, urlsplit

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.httpsession import URLLib3Session
from botocore.session import Session

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.worker.kafka import clients, msk_iam
from edgewake.worker.kafka.offsets import OffsetReader, Span
from tests.support.broker import free_port
from tests.support.click_stream import clicks
from tests.support.faulty import NO_EVICTION, FaultyDeployment
from tests.support.promises import check_promises
from tests.support.waiting import wait_until

# A client renews its token with a fifth of its life left. That must be well over a second, as a
# broker refuses a second re-authentication of a connection within one.
LIFETIME = 15  # seconds
SECRET = "made-up-client-secret"
UNSIGNED_TOKENS = {
    "sasl.enabled.mechanisms": "OAUTHBEARER",
    "connections.max.reauth.ms": 3_600_000,  # without it, a session outlives its token
    "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": (
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="broker";'
    ),
}
IAM = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "AWS_MSK_IAM"}


def short_lived_token() -> tuple[str, int]:
    expiry = int(time.time()) + LIFETIME
    parts = ({"alg": "none"}, {"sub": "worker", "exp": expiry})
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    return f"{b'.'.join(encoded).decode()}.", expiry


def wait_past(expiry: float) -> None:
    wait_until(lambda: time.time() > expiry + 1, "the tokens to expire")


class TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic "))
        works = login.decode() == f"worker:{SECRET}" and self.server.is_up
        self.send_response(200 if works else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        answer = {"access_token": short_lived_token()[0]} if works else {"error": "invalid_client"}
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture(scope="module")
def own_broker(start_broker):
    return start_broker(UNSIGNED_TOKENS, secure_protocol="SASL_PLAINTEXT")


@pytest.fixture
def deployment(own_broker, tmp_path):
    with FaultyDeployment(own_broker.address, tmp_path) as made:
        yield made


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), TokenEndpoint) as server:
        server.is_up = True
        server.login = NO_EVICTION | {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": f"http://127.0.0.1:{server.server_port}/token",
            "sasl.oauthbearer.client.id": "worker",
            "sasl.oauthbearer.client.secret": SECRET,
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """Made-up static credentials, with no other source of them and no way to send a request."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "ACCESS_KEY_ID": "MADEUPKEY",
        "SECRET_ACCESS_KEY": "made-up-secret",
        "REGION": "eu-west-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": str(tmp_path / "absent"),
        "SHARED_CREDENTIALS_FILE": str(tmp_path / "absent"),
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.delattr(URLLib3Session, "send")
    msk_iam._default_chain.cache_clear()
    yield
    msk_iam._default_chain.cache_clear()


def test_a_worker_goes_on_after_its_tokens_expired_while_it_was_idle(
    own_broker, deployment, endpoint
):
    events = clicks()
    deployment.send(islice(events, 100))
    worker = deployment.start(brokers=own_broker.secure_address, kafka=endpoint.login)
    check_promises(deployment)

    wait_past(time.time() + LIFETIME)
    deployment.send(islice(events, 100))

    check_promises(deployment)
    worker.stop()
    assert len(worker.logs("restored")) == 1
    assert SECRET not in worker.stderr


@pytest.mark.on_demand
def test_a_worker_outlasts_a_token_endpoint_that_gives_none(own_broker, deployment, endpoint):
    worker = deployment.start(brokers=own_broker.secure_address, kafka=endpoint.login)
    worker.wait_for_log("restored")

    endpoint.is_up = False
    wait_past(time.time() + LIFETIME)
    deployment.send(islice(clicks(), 100))
    deployment.wait_until(lambda: "invalid_client" in worker.stderr, "the cause in the log")
    endpoint.is_up = True

    check_promises(deployment)


def test_a_wrong_client_secret_is_named(own_broker, endpoint, monkeypatch):
    monkeypatch.setattr(clients, "CONNECT_TIMEOUT", 2.0)
    login = endpoint.login | {"sasl.oauthbearer.client.secret": "wrong"}
    with pytest.raises(EdgewakeError, match="invalid_client"):
        clients.make_admin(Settings(brokers=own_broker.secure_address, kafka=login))


@pytest.mark.parametrize(
    ("brokers", "region"),
    [
        ("b-1.news.abc123.c2.kafka.us-east-2.amazonaws.com:9098", "us-east-2"),
        ("boot-abc123.c1.kafka-serverless.ap-south-1.amazonaws.com:9098", "ap-south-1"),
        ("kafka.example.com:9098", "eu-west-1"),
    ],
)
def test_a_token_for_msk_is_signed_for_the_cluster_s_region(aws, brokers, region):
    token, expiry = msk_iam.login_properties(brokers)["oauth_cb"](None)  # makes no client

    query = parse_qs(urlsplit(base64.urlsafe_b64decode(f"{token}==").decode()).query)
    key, _, scope = query["X-Amz-Credential"][0].split("/", 2)
    assert (key, scope) == ("MADEUPKEY", f"{region}/kafka-cluster/aws4_request")
    assert expiry - time.time() == pytest.approx(int(query["X-Amz-Expires"][0]), abs=60)


def test_a_client_that_nobody_polls_renews_its_token_for_msk(
    aws, own_broker, deployment, monkeypatch
):
    def sign_for_this_broker(_region, _credentials):
        token, expiry = short_lived_token()
        return token, expiry * 1000

    signer = "generate_auth_token_from_credentials_provider"
    monkeypatch.setattr(MSKAuthTokenProvider, signer, sign_for_this_broker)
    settings = Settings(brokers=own_broker.secure_address, kafka=IAM)
    admin, partition = clients.make_admin(settings), (deployment.topics.input, 0)
    with closing(OffsetReader(settings, patience=0)) as reader:
        wait_past(time.time() + LIFETIME)

        assert reader.spans([partition]) == {partition: Span(0, 0)}
        assert partition[0] in admin.list_topics(timeout=10).topics


def test_what_a_login_to_msk_lacks_is_named(aws, monkeypatch):
    monkeypatch.setattr(Session, "get_credentials", lambda _: None)
    with pytest.raises(EdgewakeError, match="found no AWS credentials"):
        msk_iam.login_properties("kafka.example.com:9098")
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(EdgewakeError, match="set AWS_REGION"):
        msk_iam.login_properties("kafka.example.com:9098")


def test_kerberos_is_refused_at_once_by_the_wheel(own_broker):
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "GSSAPI"}
    with pytest.raises(EdgewakeError, match="No provider for SASL mechanism GSSAPI"):
        clients.make_admin(Settings(brokers=own_broker.secure_address, kafka=login))


@pytest.mark.on_demand
def test_an_advertised_address_that_is_wrong_is_named(start_broker, endpoint):
    wrong = f"127.0.0.1:{free_port()}"
    listeners = {
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:$PLAINTEXT,SASL_PLAINTEXT://{wrong}"
    }
    broker = start_broker(UNSIGNED_TOKENS | listeners, secure_protocol="SASL_PLAINTEXT")
    with pytest.raises(EdgewakeError, match=f"cannot reach Kafka.*{wrong}"):
        clients.make_admin(Settings(brokers=broker.secure_address, kafka=endpoint.login))
