"""The test brokers themselves, in whichever place this machine runs them."""

import pytest

from tests.support.deployments import Deployment

pytestmark = pytest.mark.on_demand


def test_records_outlive_a_stop_and_a_kill(start_broker, tmp_path):
    broker = start_broker()
    with Deployment(broker.address, tmp_path) as deployment:
        topic = deployment.topics.input
        for count, end in enumerate([broker.stop, broker.kill], start=1):
            deployment.send([b"kept"])
            end()
            broker.start()
            kept = deployment.wait_until(lambda: deployment.records(topic), "the records")
            assert len(kept) == count


def test_a_cluster_keeps_its_records_and_moves_its_leaders_when_a_node_dies(
    start_cluster, tmp_path
):
    cluster = start_cluster()
    with Deployment(cluster.address, tmp_path) as deployment:
        topic = deployment.topics.input
        deployment.send([b"before"])
        first = cluster.leader_of(topic)

        with cluster.without(first):
            deployment.send([b"after"])
            assert cluster.leader_of(topic) is not first
        cluster.elect_preferred_leaders()

        deployment.wait_until(lambda: cluster.leader_of(topic) is first, "the leader to move back")
        kept = deployment.wait_until(lambda: deployment.records(topic), "the records")
        assert [record.value() for record in kept] == [b"before", b"after"]
