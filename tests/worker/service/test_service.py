"""`edgewake serve`, as a process beside a real worker."""

import json
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.programs import fetch, need, request
from tests.support.publisher import Publisher
from tests.support.shop import AISLES, START, start_service
from tests.support.waiting import PATIENCE, wait_until


def ask(shop, path, body=None):
    return request(f"{shop.url}v1/{path}", body, shop.token)


def ids(shop, path, body=None):
    status, answer = ask(shop, path, body)
    assert status == 200, answer
    return [one["id"] for one in answer["items"]]


def test_an_answer_has_titles_reasons_and_its_staleness_and_on_request_the_parts(shop):
    _, answer = ask(shop, "recommend?context=bread&k=1")
    [item] = answer.pop("items")
    assert 0 <= answer.pop("staleness") < 30
    assert not answer
    reason = {"kind": "goes_with", "id": "bread", "text": "goes with Best bread"}
    assert item == {
        "id": "butter",
        "score": item["score"],
        "title": "Best butter",
        "reason": reason,
    }
    [item] = ask(shop, "recommend?src=u1&k=1&parts=true")[1]["items"]
    assert sum(item["parts"].values()) == pytest.approx(item["score"], abs=1e-4)


def test_get_post_and_the_command_line_take_the_same_filters(shop):
    query = {
        "src": "u0",
        "context": ["pen"],
        "tag": ["office"],
        "exclude": ["lamp", "chair"],
        "k": 9,
    }
    found = ids(shop, "recommend", query)
    assert sorted(found) == ["ink", "paper", "stapler"]
    assert ids(shop, "recommend?src=u0&context=pen&tag=office&exclude=lamp&exclude=chair") == found
    flags = "--context", "pen", "--tag", "office", "--exclude", "lamp", "--exclude", "chair"
    for words, expected in (
        (("u0", *flags), found),
        (
            ("u0", "--per-tag", 1, "--seen", "skip"),
            ids(shop, "recommend?src=u0&per_tag=1&seen=skip"),
        ),
        (("pen", "--together"), ids(shop, "together?id=pen")),
        (("pen", "--audience", "--among", "u2"), ["u2"]),
    ):
        printed = shop.deployment.command("recommend", *words, "--json").stdout
        assert [one["id"] for one in json.loads(printed)] == expected


def test_events_reach_the_answers_and_what_is_sold_out_leaves_them(shop):
    def send(**event):
        shop.deployment.send([event | {"ts": START + 5000}])

    send(src="newcomer", dst="rake")
    wait_until(lambda: ids(shop, "history?src=newcomer") == ["rake"], "the event")
    assert ids(shop, "recommend?src=newcomer&seen=only") == ["rake"]
    send(op="tag", dst="rake", available=0)
    wait_until(lambda: not ids(shop, "recommend?src=newcomer&seen=only"), "the stock")
    assert set(ids(shop, "recommend?tag=garden")) == set(AISLES["garden"]) - {"rake"}
    assert "rake" not in ids(shop, "similar?id=hose&k=99") + ids(shop, "together?id=hose&k=99")
    assert ids(shop, "audience?id=rake") == []


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("recommend?k=ten", None, 400, "$.k"),
        ("recommend?k=501", None, 400, "<= 500"),
        ("recommend?user=u1", None, 400, "unknown field `user`"),
        ("recommend?src=u1&src=u2", None, 400, "`src` only once"),
        ("recommend?seen=hide", None, 400, "$.seen"),
        ("similar", None, 400, "missing required field `id`"),
        ("audience?id=pen&tag=office", None, 400, "unknown field `tag`"),
        ("recommend", {"context": "pen"}, 400, "$.context"),
        ("recommend", {"src": 1.5}, 400, "$.src"),
        ("recommend", {"exclude": [0] * 10_001}, 400, "<= 10000"),
        ("recommend", {"src": "u" * 513}, 400, "<= 512"),
        ("recommend?k=1", {}, 400, "none in the URL"),
        ("recommend", b"{", 400, "truncated"),
        ("recommend", b'{"src": "\xff"}', 400, "UTF-8"),
        ("recommend", b"[" * 100_000, 400, "Expected `object`"),
        ("nothing", None, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_request_is_refused_with_its_cause(shop, path, body, status, cause):
    found, answer = ask(shop, path, body)
    assert found == status
    assert cause in answer["error"]


def connect(url, head):
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE)
    connection.sendall(head.encode())
    return connection


def test_a_request_past_a_limit_is_refused_before_it_is_read(shop):
    login = f"HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {shop.token}\r\n"
    for head, status in (
        (f"POST /v1/recommend {login}Content-Length: 9000000000\r\n\r\n", b" 413 "),
        (f"GET /v1/recommend?{'among=a&' * 5000} {login}\r\n", b" 400 "),
    ):
        with connect(shop.url, head) as connection:
            assert status in connection.recv(100)


def test_answers_need_the_token_and_the_probes_and_metrics_do_not(shop):
    for token in ("", shop.token[:-1], "é" * 20):
        for route in ("recommend", "search?text=u", "status"):
            assert request(f"{shop.url}v1/{route}", token=token)[0] == 401
    ids(shop, "recommend")
    assert fetch(f"{shop.url}live")
    metrics = fetch(f"{shop.url}metrics")
    assert 'edgewake_serve_request_seconds_count{route="recommend"}' in metrics
    assert 'edgewake_serve_refusals_total{status="401"}' in metrics
    assert not any(shop.token in process.stderr for process in shop.deployment.processes)


def test_a_client_that_is_generated_from_the_openapi_document_calls_every_shelf(shop, tmp_path):
    shutil.copytree(Path(__file__).with_name("typescript"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "openapi.json").write_text(fetch(f"{shop.url}openapi.json"))

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(need("npm"), "install", "--no-package-lock", "--no-audit", "--ignore-scripts")
    generate = "node_modules/.bin/openapi-typescript", "--default-non-nullable=false"
    run(*generate, "openapi.json", "--output", "api.d.ts")
    run("node_modules/.bin/tsc", "--strict", "--module", "nodenext", "--skipLibCheck", "shelves.ts")
    answers = json.loads(run("node", "shelves.js", shop.url.rstrip("/"), shop.token))
    assert "seen" in answers.pop("refused")
    expected = {"recommend": ["ink"], "similar": ["lamp"], "together": ["butter"]}
    assert answers == expected | {"audience": ["u2", "u0"]}


def test_beyond_loopback_it_starts_only_with_a_token_or_in_so_many_words(deploy):
    refused = deploy().command("serve", http="0.0.0.0:1", code=1).last_line
    assert "EDGEWAKE_TOKEN" in refused
    assert "--allow-anonymous" in refused
    assert "16 to 512" in deploy().command("serve", token="", code=1).last_line


def test_without_a_token_it_answers_only_under_a_loopback_name_unless_anyone_may_ask(deploy):
    Publisher(deployment := deploy())
    for allowed in (False, True):
        _, url = start_service(deployment, allow_anonymous=allowed)
        assert request(f"{url}v1/recommend", Host="localhost:8080")[0] == 200
        assert request(f"{url}v1/recommend", Host="shop.test")[0] == (200 if allowed else 403)
    status, answer = request(f"{url}v1/together?id=tea")
    assert status == 409
    assert "--publish-lists" in answer["error"]


def test_at_sigterm_it_ends_the_request_under_way(deploy):
    Publisher(deployment := deploy())
    service, url = start_service(deployment)
    head = "POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
    with connect(url, f"{head}Content-Length: 2\r\n\r\n") as connection:
        assert b" 100 " in connection.recv(100)
        service.signal(signal.SIGTERM)
        wait_until(lambda: not fetch(f"{url}live"), "the service to stop listening")
        connection.sendall(b"{}")
        assert b" 200 " in connection.recv(100)
    assert service.wait() == 0


def test_it_waits_for_a_worker_that_starts_later_and_ends_on_a_wrong_format(deploy):
    deployment = deploy()
    service = deployment.spawn("serve", http="127.0.0.1:0")
    service.wait_for_log("waiting for the deployment")
    deployment.send([{"src": "u", "dst": "a"}])
    deployment.start(output_format="json")
    url = service.wait_for_log("listening")["url"]
    deployment.wait_until(lambda: '"a"' in (fetch(f"{url}v1/recommend") or ""), "an answer")
    wrong = deployment.command("serve", http="127.0.0.1:0", output_format="msgpack", code=1)
    assert "have the format json" in wrong.last_line
