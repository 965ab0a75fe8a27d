"""Membership of the consumer group, which decides who owns which shard."""

from collections.abc import Callable
from typing import Any, NamedTuple

import structlog
from confluent_kafka import Consumer, KafkaError, TopicPartition

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.worker.clients import make_consumer
from edgewake.worker.offsets import is_end
from edgewake.worker.topics import Layout

log = structlog.get_logger()


class Assignment(NamedTuple):
    """Shards, and the group generation that proves the claim to them in a commit."""

    shards: tuple[int, ...]
    generation: Any


class Membership:
    """Shard k is partition k of the mailbox. This consumer is assigned them but reads nothing.

    `assignment` is a new object after every rebalance, and None during one.
    """

    def __init__(
        self, settings: Settings, layout: Layout, before_revoke: Callable[[], None]
    ) -> None:
        self.assignment: Assignment | None = None
        self._shards = layout.shards
        self._before_revoke = before_revoke
        self._instance_id = settings.instance_id
        static = {"group.instance.id": settings.instance_id} if settings.instance_id else {}
        self._consumer = make_consumer(settings, static)
        self._consumer.subscribe(
            [layout.topics.mailbox],
            on_assign=self._on_assign,
            on_revoke=self._on_revoke,
            on_lost=self._on_lost,
        )

    def poll(self, timeout: float = 0) -> None:
        """Take part in any rebalance; `before_revoke` is called from here."""
        message = self._consumer.poll(timeout)
        error = None if message is None else message.error()
        if message is None or error is None:
            return
        if error.code() in (KafkaError._FATAL, KafkaError.FENCED_INSTANCE_ID):
            raise EdgewakeError(
                f"the group turned this worker away ({error.str()}); "
                f"check that no other worker has the `instance_id` {self._instance_id}"
            )
        is_end(message)

    def close(self) -> None:
        self.assignment = None
        self._consumer.close()

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        shards = sorted(one.partition for one in partitions if one.partition < self._shards)
        self.assignment = Assignment(tuple(shards), consumer.consumer_group_metadata())
        consumer.assign([])
        log.info("assigned" if shards else "standing by", shards=shards)

    def _on_revoke(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        if self.assignment is not None:
            self._before_revoke()
        self.assignment = None

    def _on_lost(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        log.warning("the group took this worker's shards away")
        self.assignment = None
