"""A deployment's topics: their names, and creating or checking them before the loop starts."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.vectors import output_topic
from edgewake.worker.kafka.clients import CONNECT_TIMEOUT

DAY_MS = 86_400_000
LEAST_TOMBSTONE_RETENTION_MS = 5_000
LEAST_MESSAGE_BYTES = 1_000_000

COMPACTED = {"cleanup.policy": "compact"}
KEPT_UNTIL_READ = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# Set on a topic that the worker creates, but not asked of one that exists.
SMALL_SEGMENTS = {"segment.bytes": str(64 << 20)}
TIMELY_CLEANING = {"delete.retention.ms": str(DAY_MS), "max.compaction.lag.ms": str(DAY_MS)}
KEPT_A_MONTH = {"cleanup.policy": "delete", "retention.ms": str(30 * DAY_MS)}


@dataclass(frozen=True)
class Topics:
    """The names of a deployment's topics."""

    input: str
    mailbox: str
    changelog: str
    shared: str
    dead_letters: str
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings) -> "Topics":
        name = settings.name
        outputs = dict.fromkeys(output_topic(settings, role) for role in roles(settings))
        own = (f"{name}-mailbox", f"{name}-changelog", f"{name}-shared", f"{name}-dead-letters")
        if len({settings.topic, *own, *outputs}) < 1 + len(own) + len(outputs):
            raise EdgewakeError(
                f"`topic` and `output_topic` must differ from each other and from {', '.join(own)}"
            )
        return cls(settings.topic, *own, tuple(outputs))

    @property
    def sharded(self) -> tuple[str, ...]:
        """The topics with one partition for each shard."""
        return (self.mailbox, self.changelog, self.shared)

    @property
    def lasting(self) -> tuple[str, ...]:
        """The topics that must stay the very same for the state to hold."""
        return (self.input, *self.sharded, *self.outputs)


@dataclass(frozen=True)
class Layout:
    """What the cluster says of a deployment's topics. `tombstone_retention` is in seconds."""

    topics: Topics
    shards: int
    input_partitions: int
    topic_ids: dict[str, str]
    tombstone_retention: float = DAY_MS / 1000

    @property
    def longest_absence(self) -> float:
        """The seconds after which a copy of the state may have missed a cleaned tombstone."""
        return self.tombstone_retention / 2

    def inputs_of(self, shard: int) -> range:
        """The input partitions that a shard's owner reads."""
        return range(shard, self.input_partitions, self.shards)


def roles(settings: Settings) -> tuple[str, ...]:
    """The roles under which vectors are published."""
    if settings.model == "edge":
        return ("src", "dst")
    return tuple(settings.modes) or ("first", "second", "third")


def prepare_topics(admin: AdminClient, settings: Settings) -> Layout:
    """Create the topics that are missing, and check the rest. Blocks; raises EdgewakeError."""
    topics = Topics.of(settings)
    found = describe(admin, (*topics.lasting, topics.dead_letters))
    if topics.input not in found:
        raise EdgewakeError(
            f"the input topic {topics.input} does not exist; create it, or set `topic`"
        )
    input_partitions = len(found[topics.input].partitions)
    shards = _shard_count(settings, input_partitions, found.get(topics.mailbox))
    required = dict.fromkeys((topics.changelog, topics.shared, *topics.outputs), COMPACTED)
    required |= {topics.mailbox: KEPT_UNTIL_READ, topics.dead_letters: {}}
    if missing := [name for name in required if name not in found]:
        found |= create_topics(
            admin, [_new_topic(name, shards, required[name]) for name in missing]
        )

    configs = _configs(admin, required)
    faults = [fault for name in required for fault in _faults(name, configs[name], required[name])]
    faults += [
        f"{name} has {len(found[name].partitions)} partitions but needs one for each of the "
        f"{shards} shards"
        for name in topics.sharded
        if len(found[name].partitions) != shards
    ]
    if faults:
        raise EdgewakeError(f"{'; '.join(faults)}; mend the topic, or use another `name`")
    retention = min(int(configs[name]["delete.retention.ms"]) for name in topics.sharded[1:])
    ids = {name: str(found[name].topic_id) for name in topics.lasting}
    return Layout(topics, shards, input_partitions, ids, retention / 1000)


def describe(admin: AdminClient, names: Iterable[str]) -> dict[str, Any]:
    """Return the descriptions of those topics that exist."""
    found = {}
    asked = admin.describe_topics(TopicCollection(list(names)), request_timeout=CONNECT_TIMEOUT)
    for name, answer in asked.items():
        try:
            found[name] = answer.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise EdgewakeError(f"cannot describe {name}: {error.args[0].str()}") from None
    return found


def _shard_count(settings: Settings, input_partitions: int, mailbox: Any) -> int:
    if settings.model == "tensor":
        if settings.shards not in (None, 1):
            raise EdgewakeError("a tensor is learned on one shard; leave `shards` out")
        return 1
    return settings.shards or (len(mailbox.partitions) if mailbox else input_partitions)


def _new_topic(name: str, partitions: int, required: dict[str, str]) -> NewTopic:
    advised = TIMELY_CLEANING if required == COMPACTED else KEPT_A_MONTH
    return NewTopic(name, partitions, config=SMALL_SEGMENTS | advised | required)


def create_topics(admin: AdminClient, new: list[NewTopic]) -> dict[str, Any]:
    """Create topics, wait until they show, and return their descriptions."""
    for name, answer in admin.create_topics(new, request_timeout=3 * CONNECT_TIMEOUT).items():
        error = answer.exception()
        # Workers that start together all try; one wins.
        if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise EdgewakeError(f"cannot create {name} ({error.args[0].str()}); create it first")
    names = [topic.topic for topic in new]
    deadline = time.monotonic() + CONNECT_TIMEOUT
    while len(found := describe(admin, names)) < len(names):
        if time.monotonic() > deadline:
            raise EdgewakeError(f"{', '.join(names)} were created but do not show; start again")
        time.sleep(0.05)
    return found


def _configs(admin: AdminClient, names: Iterable[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    configs = {}
    for resource, answer in admin.describe_configs(resources).items():
        if error := answer.exception():
            raise EdgewakeError(f"cannot read {resource.name}'s config: {error.args[0].str()}")
        configs[resource.name] = {key: entry.value for key, entry in answer.result().items()}
    return configs


def _faults(name: str, config: dict[str, str], required: dict[str, str]) -> list[str]:
    least = {"max.message.bytes": LEAST_MESSAGE_BYTES}
    if required == COMPACTED:
        least["delete.retention.ms"] = LEAST_TOMBSTONE_RETENTION_MS
    needs = {key: value for key, value in required.items() if config[key] != value}
    needs |= {key: f"{value} or more" for key, value in least.items() if int(config[key]) < value}
    return [f"{name} has {key}={config[key]} but needs {value}" for key, value in needs.items()]
