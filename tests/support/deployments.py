"""A deployment under test: its own name and input topic, and real worker processes."""

import contextlib
import json
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from confluent_kafka import KafkaException, Message, Producer
from confluent_kafka.admin import NewTopic

from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import MANIFEST_KEY, ShardManifest, decode_manifests
from edgewake.worker.kafka.clients import make_admin, make_lazy_admin, make_producer
from edgewake.worker.kafka.offsets import OffsetReader, Partition, Span, read_records
from edgewake.worker.kafka.topics import Topics, describe, partitions_of
from edgewake.worker.store.committed import CommittedState, read_committed
from tests.support.broker import Broker
from tests.support.process import ForkedProcess, Process
from tests.support.waiting import PATIENCE, wait_until

QUICK_REBALANCE = {"heartbeat.interval.ms": "200", "transaction.timeout.ms": "20000"}
GRACE = 10.0  # seconds

# By brokers, the `shared` topics of closed deployments, each with the time of its closing.
_left_over: dict[str, dict[str, float]] = defaultdict(dict)


def by_src(event: dict) -> str | None:
    return event.get("key") or event.get("visitor") or event.get("src")


class Deployment:
    """Creates an input topic. `settings` reach every command as `EDGEWAKE_*` variables.

    `close` kills the processes that are left, and deletes the topics.
    """

    process_class = ForkedProcess

    def __init__(self, brokers: str, folder: Path, partitions: int = 1, **settings: Any) -> None:
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.folder = folder / self.name
        self.processes: list[Process] = []
        self.sent: list[dict] = []
        own = {"name": self.name, "brokers": brokers, "topic": f"{self.name}-events"}
        self._given = own | {"log_format": "json"} | settings
        self._given["kafka"] = QUICK_REBALANCE | settings.get("kafka", {})
        self.settings = Settings(**self._given)
        self.topics = Topics.of(self.settings)
        self.admin = make_admin(self.settings)
        self._producer = self._make_producer()
        self._offset_reader = OffsetReader(self.settings)
        if "topic" not in settings:
            self.create_topic(self.topics.input, partitions)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str] = {}) -> None:
        self.admin.create_topics([NewTopic(name, partitions, config=dict(config))])[name].result()
        wait_until(lambda: describe(self.admin, [name]), f"topic {name}")

    def send(
        self, events: Iterable[dict | bytes], key: Callable[[dict], str | None] | None = by_src
    ) -> None:
        """Produce dicts as JSON, and bytes as they are. Dicts are remembered in `sent`."""
        failures = []
        for event in events:
            value, name = event, None
            if isinstance(event, dict):
                self.sent.append(event)
                value, name = json.dumps(event), key and key(event)
            self._producer.produce(
                self.topics.input, value, name, on_delivery=lambda error, _: failures.append(error)
            )
        assert self._producer.flush(PATIENCE) == 0
        assert not any(failures)

    def spawn(self, *arguments: object, **settings: Any) -> Process:
        """Start any command, with these settings over the deployment's."""
        given = {"state_dir": self.folder / "disk"} | self._given | settings
        env = {
            f"EDGEWAKE_{name.upper()}": json.dumps(value)
            if isinstance(value, dict | list | bool)
            else str(value)
            for name, value in given.items()
            if value is not None
        }
        label = "-".join(filter(None, [str(arguments[0]), given.get("instance_id")]))
        folder = self.folder / f"{len(self.processes)}-{label}"
        self.processes.append(self.process_class([*map(str, arguments)], folder, env))
        return self.processes[-1]

    def start(self, worker: str = "a", static: bool = True, **settings: Any) -> Process:
        """Start `run`. A worker's name gives it its disk and, if `static`, its instance id."""
        own = {"state_dir": self.disk(worker).parent, "instance_id": worker if static else None}
        return self.spawn("run", **own | settings)

    def command(self, *arguments: object, code: int = 0, **settings: Any) -> Process:
        """Run a command to its end, and insist on its exit code."""
        process = self.spawn(*arguments, **settings)
        assert process.wait() == code, process.stderr
        return process

    @contextlib.contextmanager
    def broker_down(self, broker: Broker, kill: bool = False) -> Iterator[None]:
        """Stop or kill the broker, and start it again on leaving."""
        (broker.kill if kill else broker.stop)()
        try:
            yield
        finally:
            broker.start()
        # The old client would never find the group's coordinator again.
        self.admin = make_admin(self.settings)

    def disk(self, worker: str = "a") -> Path:
        """The state folder of a worker."""
        return self.folder / f"disk-{worker}" / self.settings.name

    def wait_until(self, condition: Callable[[], Any], what: str, pause: float = 0.05) -> Any:
        """Wait, but fail at once if a process dies that nobody stopped or waited for."""

        def unless_crashed() -> Any:
            for process in self.processes:
                crashed = process.returncode and not process.ended_on_purpose
                assert not crashed, f"{process.folder.name} died:\n{process.stderr}"
            with contextlib.suppress(KafkaException):
                return condition()

        return wait_until(unless_crashed, what, pause=pause)

    def wait_until_caught_up(self) -> None:
        """Wait until all input, and all the mailbox messages that it caused, has been committed."""
        self.wait_until(
            lambda: self.lag(self.topics.input) == 0 and self._mail_is_read(),
            "the workers to catch up",
        )

    def lag(self, topic: str, partition: int | None = None) -> int | None:
        """Count the offsets past the group's, or return None if there is no such topic yet."""
        unread = [span for one, span in self._unread(topic).items() if partition in (None, one[1])]
        return sum(span.end - span.start for span in unread) if unread else None

    def spans(self, topic: str) -> dict[Partition, Span]:
        """Each partition's first offset and its end, open transactions included."""
        found = describe(self.admin, [topic]).values()
        return self._offset_reader.spans(
            (topic, part.id) for one in found for part in one.partitions
        )

    def records(self, topic: str) -> list[Message]:
        """Read all that is committed to a topic, waiting for open transactions to end."""
        return list(read_records(self.settings, self.spans(topic)))

    def manifests(self) -> dict[int, ShardManifest]:
        records = [one for one in self.records(self.topics.shared) if one.key() == MANIFEST_KEY]
        return decode_manifests({one.partition(): one.value() for one in records})

    def snapshot(self) -> CommittedState:
        """The committed state: each shard's manifest, and all shards as one model."""

        def between_commits() -> CommittedState | None:
            # A new client, as an old one keeps its leader epochs past a broker's restart.
            snapshot = read_committed(self.settings, make_lazy_admin(self.settings))
            return snapshot if snapshot.model else None

        return self.wait_until(between_commits, "a pause between commits")

    def digest(self) -> str:
        return self.snapshot().model.digest()

    def close(self) -> None:
        """Also prints each process's last lines, which pytest shows if the test failed."""
        for process in self.processes:
            process.kill()
            print(f"--- {process.folder.name}", *process.stderr.splitlines()[-40:], sep="\n")
        self._offset_reader.close()
        with contextlib.suppress(KafkaException):
            self._delete_topics()

    def _unread(self, topic: str) -> dict[Partition, Span]:
        """From the group's offset in each partition to its end."""
        ends = self._offset_reader.ends(partitions_of(describe(self.admin, [topic])))
        at = {one.partition: one.offset for one in self._offset_reader.committed(ends)}
        return {one: Span(at.get(one[1], 0), end) for one, end in ends.items()}

    def _mail_is_read(self) -> bool:
        """A command may end before it has passed the aborted notes that a mailbox begins with."""
        if not (unread := self._unread(self.topics.mailbox)):
            return False
        if any(process.returncode is None for process in self.processes):
            return all(span.start == span.end for span in unread.values())
        return not list(read_records(self.settings, unread))

    def _delete_topics(self) -> None:
        """Leave the topic `shared` to a later deployment, which deletes it after GRACE.

        Other tests' commands read it if they have just seen the mailbox beside it, and they wait
        a minute for a topic that goes meanwhile.
        """
        names, now = self.admin.list_topics(timeout=5).topics, time.monotonic()
        own = {name for name in names if name.startswith(self.name)}
        left = _left_over[self.settings.brokers]
        left |= {name: now for name in own if name.endswith("-shared")}
        due = [name for name, since in left.items() if now - since > GRACE]
        doomed = [name for name in [*own - left.keys(), *due] if name in names]
        for name in due:
            del left[name]
        for answer in self.admin.delete_topics(doomed).values() if doomed else ():
            answer.result()

    def _make_producer(self) -> Producer:
        """One that spreads keyless records evenly, where librdkafka would send them in bursts."""
        return make_producer(self.settings, {"sticky.partitioning.linger.ms": 0})
