"""A backfill under a producer quota."""

import subprocess
import time
from itertools import islice

import pytest

from tests.support.broker_hosts import kafka_jars
from tests.support.click_stream import clicks
from tests.support.promises import check_promises

QUOTA = 1_000_000  # bytes a second


def set_quota(brokers: str, client: str) -> None:
    """librdkafka has no call for it."""
    tool = ["java", "-cp", f"{kafka_jars()}/*", "kafka.admin.ConfigCommand"]
    change = ["--alter", "--add-config", f"producer_byte_rate={QUOTA}", "--client", client]
    subprocess.run([*tool, "--bootstrap-server", brokers, *change], check=True)


@pytest.mark.on_demand
def test_a_backfill_under_a_quota_sizes_its_commits_and_ends(start_broker, deploy):
    address = start_broker().address
    deployment = deploy(address, partitions=4, kafka={"transaction.timeout.ms": "60000"})
    deployment.send(islice(clicks(users=50_000, items=5_000), 200_000))
    set_quota(address, "edgewake")
    began = time.monotonic()

    replay = deployment.start_replay()

    assert replay.wait(patience=900) == 0
    seconds, topics = time.monotonic() - began, deployment.topics
    sent = sum(commit["bytes"] for commit in replay.commits())
    sent += sum(len(one.key()) + len(one) for one in deployment.records(*topics.outputs))
    print(f"{sent / 1e6:.0f} MB in {seconds:.0f} s and {len(replay.commits())} commits")
    assert sent > 60 * QUOTA
    assert not replay.logs("dropping memory") + replay.logs("keeping the model")
    check_promises(deployment)
