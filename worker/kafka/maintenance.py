"""Looks after a running deployment's topics, without ever blocking the loop."""

import dataclasses
from concurrent.futures import Future
from typing import Any

import structlog
from confluent_kafka import KafkaError, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient

from edgewake.schemas.errors import EdgewakeError
from edgewake.worker.kafka.clients import is_refusal
from edgewake.worker.kafka.topics import Layout

log = structlog.get_logger()


class TopicMaintenance:
    """Each call sends its requests, and looks at the answers to those of the call before."""

    def __init__(self, admin: AdminClient) -> None:
        self._admin = admin
        self._descriptions: dict[str, Future[Any]] = {}
        self._trims: dict[TopicPartition, Future[Any]] = {}
        self._trimmed: dict[int, int] = {}

    def watch(self, layout: Layout) -> Layout:
        """Return the layout with any new input partitions. Raises if a topic was deleted."""
        if not all(answer.done() for answer in self._descriptions.values()):
            return layout
        for name, answer in self._descriptions.items():
            if _is_gone(answer, layout.topic_ids[name]):
                raise EdgewakeError(
                    f"topic {name} was deleted or recreated under the running worker; "
                    "start it again to see what can be done"
                )
            if name == layout.topics.input and not answer.exception():
                partitions = max(len(answer.result().partitions), layout.input_partitions)
                layout = dataclasses.replace(layout, input_partitions=partitions)
        self._admin.poll(0)
        self._descriptions = self._admin.describe_topics(TopicCollection(list(layout.topic_ids)))
        return layout

    def trim_mailbox(self, mailbox: str, committed: dict[int, int]) -> None:
        """Delete each shard's messages below its committed position."""
        for partition, answer in self._trims.items():
            if not answer.done():
                return
            if (error := answer.exception()) is None:
                self._trimmed[partition.partition] = answer.result().low_watermark
            elif is_refusal(error.args[0]):
                log.warning("cannot trim the mailbox, so it grows", cause=error.args[0].str())
        due = [
            TopicPartition(mailbox, shard, position)
            for shard, position in committed.items()
            if position > self._trimmed.get(shard, 0)
        ]
        self._trims = self._admin.delete_records(due) if due else {}


def _is_gone(answer: Future[Any], topic_id: str) -> bool:
    if error := answer.exception():
        return bool(error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART)
    return str(answer.result().topic_id) != topic_id
