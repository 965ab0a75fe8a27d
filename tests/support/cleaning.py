"""Makes Kafka's log cleaner act within seconds, and waits until it has."""

from collections.abc import Callable

from confluent_kafka import Message

from tests.support.deployments import Deployment


def compact_eagerly(deployment: Deployment, shards: int, tombstone_retention: int = 6) -> None:
    """Create the state and output topics before the workers do."""
    config = {
        "cleanup.policy": "compact",
        "segment.ms": "500",
        "min.cleanable.dirty.ratio": "0",
        "delete.retention.ms": str(tombstone_retention * 1000),
    }
    topics = deployment.topics
    for topic in (topics.changelog, topics.shared, *topics.outputs):
        deployment.create_topic(topic, shards, config)


def wait_until_cleaned(
    deployment: Deployment, topics: list[str], is_garbage: Callable[[Message], bool]
) -> None:
    """Wait until no such record is left. Keep a load on: only closed segments are cleaned."""
    for topic in topics:
        deployment.wait_until(
            lambda topic=topic: not any(map(is_garbage, deployment.records(topic))),
            f"{topic} to be cleaned",
            pause=0.5,
        )
