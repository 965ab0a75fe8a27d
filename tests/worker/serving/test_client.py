"""The client, on real Kafka. The tests publish the vectors themselves, so they know the answers."""

import subprocess
import sys

import pytest

from edgewake.schemas.errors import EdgewakeError
from edgewake.worker.client import Recommender
from edgewake.worker.serving import follower as following
from edgewake.worker.serving.index import RECENT_NODES
from tests.support.deployments import Deployment
from tests.support.publisher import SRC, Publisher, ids
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def shop(broker, tmp_path_factory):
    with Deployment(broker.address, tmp_path_factory.mktemp("shop")) as deployment:
        yield Publisher(deployment).settings


@pytest.fixture(scope="module")
def client(shop):
    with Recommender(shop) as client:
        client.wait_until_caught_up()
        yield client


def test_a_src_gets_the_highest_dot_products_among_the_allowed_dst(client):
    assert client.recommend("ann") == [("coffee", 6), ("tea", 2), ("bike", 0), ("7", -2)]
    assert ids(client.recommend("ann", 2, exclude={"coffee", "unknown"})) == ["tea", "bike"]
    assert ids(client.recommend("ann", among=iter([7, "tea", "tea", "unknown"]))) == ["tea", "7"]
    assert ids(client.recommend("ann", 1, page="coffee")) == ["tea"]
    assert client.recommend("ann", among=[]) == client.recommend("ann", 0) == []


def test_similar_dst_are_those_nearest_in_the_learned_part(client):
    assert client.similar("tea", 2) == [("coffee", pytest.approx(3 / 10**0.5)), ("bike", 0)]
    assert ids(client.similar("tea", exclude=["coffee"], among=["tea", "coffee", "7"])) == ["7"]
    assert client.similar("ann", role="src") == [("bob", -1)]
    assert client.similar("unknown") == []


def test_a_visitor_gets_what_suits_the_mean_src_and_the_page(client):
    assert client.recommend() == [("bike", 3), ("coffee", 2), ("tea", 1), ("7", 0)]
    assert client.recommend("unknown", page="unknown") == client.recommend()
    assert client.recommend(page="tea") == [
        ("coffee", pytest.approx(5.6)),
        ("bike", 3),
        ("7", pytest.approx(-1.2)),
    ]


def test_slips_in_the_arguments_are_named(client):
    with pytest.raises(TypeError, match="list of ids"):
        client.recommend("ann", exclude="tea")
    with pytest.raises(ValueError, match="`k`"):
        client.recommend("ann", -1)
    for wrong in (
        {"page": ["tea"]},
        {"k": 2.5},
        {"context": "tea"},
        {"among": [None]},
        {"src": 1.0},
    ):
        with pytest.raises(TypeError, match=f"`{next(iter(wrong))}`"):
            client.recommend(**wrong)
    with pytest.raises(ValueError, match="`seen`"):
        client.recommend("ann", seen="hide")


def test_what_needs_the_lists_says_so_where_there_are_none(client):
    for call in (
        lambda: client.together(["tea"]),
        lambda: client.recommend("ann", tag="drinks"),
        lambda: client.recommend("ann", seen="only"),
    ):
        with pytest.raises(EdgewakeError, match="publish-lists"):
            call()
    assert client.audience("bike") == [("bob", 6), ("ann", 0)]


@pytest.mark.parametrize(
    "output", [{}, {"output_format": "json"}, {"output_format": "connect", "topic_per_role": True}]
)
def test_it_follows_commits_and_tombstones_and_never_an_open_or_aborted_transaction(deploy, output):
    publisher = Publisher(deploy(**output))
    with Recommender(publisher.settings) as client:
        transaction = publisher.begin(dst={"scam": [9] * 7 + [1], "tea": None})
        client.wait_until_caught_up()
        assert ids(client.recommend("ann", 2)) == ["coffee", "tea"]
        assert ids(client.recommend(k=1)) == ["bike"]
        transaction.abort_transaction(30)

        crowd = {f"new{n}": [-1] + [0] * 7 for n in range(RECENT_NODES)}
        publisher.commit(ts=1.0, src=crowd | {"bob": None}, dst={"coffee": None})
        expected = {"dst": 3, "src": RECENT_NODES + 1}
        wait_until(lambda: client.counts() == expected, "the commit to be read, unasked")
        assert ids(client.recommend("ann")) == ["tea", "bike", "7"]
        assert client.recommend(k=1) == [("7", 1)]
        assert not client.has("src", "bob")

        for seen, left in ((["tea", "7"], ["bike"]), (None, ["tea", "bike", "7"])):
            publisher.commit(src={"ann": SRC["ann"]}, seen=seen)
            wait_until(lambda left=left: ids(client.recommend("ann")) == left, "the seen list")
    with pytest.raises(EdgewakeError, match="closed"):
        client.recommend("ann")


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [({"name": "misspelt"}, "does not exist"), ({"output_format": "json"}, "`output_format`")],
)
def test_a_wrong_setting_is_named_and_nothing_is_served(shop, wrong, cause, monkeypatch):
    monkeypatch.setattr(following, "CONNECT_TIMEOUT", 1.0)
    with Recommender(shop.model_copy(update=wrong)) as client:
        for call in (client.wait_until_caught_up, client.recommend):
            with pytest.raises(EdgewakeError, match=cause):
                call()
        assert not client.caught_up


def test_it_waits_for_an_output_topic_that_is_about_to_show(deploy):
    deployment = deploy()
    with Recommender(deployment.settings) as client:
        wait_until(lambda: client._trouble, "the client to miss the topic")
        Publisher(deployment)
        client.wait_until_caught_up()
        assert ids(client.recommend("ann", 1)) == ["coffee"]


def test_it_serves_through_an_outage_and_says_how_stale_it_is(own_broker, tmp_path):
    with Deployment(own_broker.address, tmp_path) as deployment:
        publisher = Publisher(deployment)
        with Recommender(deployment.settings) as client:
            client.wait_until_caught_up()
            with own_broker.frozen():
                wait_until(lambda: client.staleness > 3, "the staleness to grow")
                assert ids(client.recommend("ann", 1)) == ["coffee"]
                with pytest.raises(EdgewakeError, match="stopped sending"):
                    client.wait_until_caught_up(patience=0.2)
            publisher.commit(dst={"coffee": None})
            wait_until(lambda: not client.has("dst", "coffee"), "the tombstone")
            wait_until(lambda: client.staleness < 2, "the staleness to fall")


def test_it_loads_neither_numba_nor_rocksdb():
    code = "import sys, edgewake.worker.client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "confluent_kafka" in loaded
    assert not loaded & {"numba", "llvmlite", "rocksdict", "pyarrow"}
