"""The test broker itself, in whichever place this machine runs it."""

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
