"""Feeds the Compose file's workers with synthetic clicks, as an application's producer would."""

import json
import os
import random
import time
from pathlib import Path

from confluent_kafka import KafkaError, Producer
from confluent_kafka.admin import AdminClient, NewTopic

TOPIC = "events"
CLICKS_A_SECOND = 200
READERS, SECTIONS = 2000, 8
SECONDS_BETWEEN_ARTICLES = 60


def create_topic(cluster: dict[str, str]) -> None:
    admin = AdminClient(cluster)
    error = admin.create_topics([NewTopic(TOPIC, 4)], request_timeout=120)[TOPIC].exception()
    if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
        raise error
    Path("/tmp/topic-exists").touch()  # the workers wait for this


def click() -> dict[str, str]:
    """A reader opens a recent article, mostly in their own section."""
    reader = random.randrange(READERS)
    section = reader % SECTIONS if random.random() < 0.8 else random.randrange(SECTIONS)
    article = int(time.time() / SECONDS_BETWEEN_ARTICLES - random.expovariate(0.3))
    return {"src": f"u{reader}", "dst": f"section{section}-{article}"}


if __name__ == "__main__":
    cluster = {"bootstrap.servers": os.environ["EDGEWAKE_BROKERS"]}
    create_topic(cluster)
    # Keyed by src with Java's partitioner, no event has to be forwarded between workers.
    producer = Producer(cluster | {"partitioner": "murmur2_random"})
    while True:
        event = click()
        producer.produce(TOPIC, json.dumps(event), event["src"])
        producer.poll(0)
        time.sleep(1 / CLICKS_A_SECOND)
