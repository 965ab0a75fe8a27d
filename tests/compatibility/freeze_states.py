"""Runs workers of the first release on a real broker, and keeps the states that they leave."""

import contextlib
import io
import itertools
import json
import os
import random
import signal
import subprocess
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition, murmur2
from confluent_kafka.admin import AdminClient, NewTopic

from tests.compatibility.release import REPOSITORY, release_python
from tests.support.broker import Broker
from tests.support.waiting import PATIENCE, wait_until

ARCHIVES = Path(__file__).parent / "format_1"
FIRST_START = 900  # seconds, in which all the workers compile their kernels at once
COMMIT_INTERVAL = 2
USERS = [*(f"u{n}" for n in range(28)), "zoë:1", "n0", "n1", "n2"]
ITEMS = ["n0", "n1", "n2", "記事", *(f"a{n}" for n in range(20))]  # n0 to n2 are src and dst
BAD_RECORD = b"not an event"

# The names are the release's own, as its Python runs this.
READ_MODEL = """
import sys, msgpack
from edgewake.schemas.settings import Settings
from edgewake.worker.clients import make_admin
from edgewake.worker.snapshot import read_snapshot
from tests.compatibility.model_contents import contents
settings = Settings(name=sys.argv[1], brokers=sys.argv[2])
state = read_snapshot(settings, make_admin(settings)).learner.ledger
sys.stdout.buffer.write(msgpack.packb(contents(state.model) | {"gap_left": state.train(1)}))
"""


class Recording:
    """One deployment of the release, with one input partition for each shard."""

    def __init__(self, python, brokers, folder, name, shards=1, **settings):
        self.python, self.brokers, self.folder, self.name = python, brokers, folder / name, name
        self.shards, self.settings = shards, settings
        self.folder.mkdir()
        self.input = f"{name}-events"
        self.rng, self.clock = random.Random(name), itertools.count(1_700_000_000, 7)
        self.processes = []
        self.admin = AdminClient({"bootstrap.servers": brokers})
        self.admin.create_topics([NewTopic(self.input, shards)])[self.input].result()
        self.producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
        self.consumer = Consumer(
            {
                "bootstrap.servers": brokers,
                "group.id": name,
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "isolation.level": "read_committed",
            }
        )

    def clicks(self, count):
        """Make skewed, weighted adds, with some removals among them."""
        for _ in range(count):
            user = self.rng.randrange(len(USERS))
            item = (user % 3 * 8 + int(len(ITEMS) * self.rng.random() ** 3)) % len(ITEMS)
            rest = {"op": "remove"} if self.rng.random() < 0.03 else {"weight": 1 + user % 2}
            yield {"src": USERS[user], "dst": ITEMS[item], **rest}

    def home(self, node):
        return murmur2(node.encode(), self.shards)

    def send(self, events, partition=None, producer=None):
        producer = self.producer if producer is None else producer
        for event in events:
            key, value = "", event
            if isinstance(event, dict):
                key, value = event.get("src", ""), json.dumps(event | {"ts": next(self.clock)})
            where = self.home(key) if partition is None else partition
            producer.produce(self.input, value, key or None, where)
        assert producer.flush(PATIENCE) == 0

    def start(self, command="run", worker="a"):
        settings = self.settings | {
            "topic": self.input,
            "state_dir": worker,
            "instance_id": worker,
            "commit_interval": COMMIT_INTERVAL,
            "kafka": {"session.timeout.ms": "240000"},  # a stopped worker keeps its shard
        }
        variables = {
            f"EDGEWAKE_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
            for name, value in settings.items()
        }
        env = os.environ | variables
        self.processes.append(subprocess.Popen(self._command(command), cwd=self.folder, env=env))
        return self.processes[-1]

    def stop(self, process, code=0):
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == code

    def wait_for_offset(self, partition, offset):
        asked = [TopicPartition(self.input, partition)]
        self.wait_until(lambda: self.consumer.committed(asked)[0].offset >= offset, "a commit")

    def wait_until(self, condition, what):
        def unless_crashed():
            assert not any(process.poll() for process in self.processes)
            return condition()

        wait_until(unless_crashed, what, FIRST_START, pause=0.5)

    def wait_until_idle(self, partitions):
        """Wait until these input partitions are read, and the workers have stopped writing."""
        for partition in partitions:
            self.wait_for_offset(partition, self._end(self.input, partition))
        before = None
        while before != (before := [self._end(*one) for one in self._partitions()]):
            time.sleep(3 * COMMIT_INTERVAL)

    def run(self, events):
        self.send(events)
        worker = self.start()
        self.wait_until_idle([0])
        self.stop(worker)

    def freeze(self):
        """Write the archive: Kafka's records, what the release reads in them, and the disks."""
        partitions = self._partitions()
        offsets = self.consumer.committed([TopicPartition(*one) for one in partitions])
        topics = {}
        for topic, partition in partitions:
            topics.setdefault(self._suffix(topic), []).append(self._records(topic, partition))
        read = [self.python, "-c", READ_MODEL, self.name, self.brokers]
        expected = msgpack.unpackb(subprocess.check_output(read, cwd=REPOSITORY))
        expected["inspect"] = json.loads(
            subprocess.check_output(self._command("inspect", "--json"))
        )
        assert not expected.pop("gap_left") or expected["inspect"]["replay"]
        state = {
            "name": self.name,
            "settings": self.settings,
            "topics": topics,
            "offsets": [
                [self._suffix(one.topic), one.partition, one.offset, one.metadata or ""]
                for one in offsets
                if one.offset >= 0
            ],
            "expected": expected,
        }
        files = {"state.msgpack": msgpack.packb(state)}
        for path in sorted(self.folder.glob(f"*/{self.name}/**/*")):
            if path.is_file() and not path.name.startswith("LOG"):
                worker, _, *rest = path.relative_to(self.folder).parts
                files["/".join([worker, *rest])] = path.read_bytes()
        with tarfile.open(ARCHIVES / f"{self.name}.tar.xz", "w:xz") as archive:
            for name, data in files.items():
                assert bytes(self.folder) not in data, name
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        self.consumer.close()

    def _command(self, *arguments):
        own = ["--name", self.name, "--brokers", self.brokers]
        return [self.python, "-m", "edgewake.worker", *arguments, *own]

    def _suffix(self, topic):
        return topic.removeprefix(f"{self.name}-")

    def _partitions(self):
        topics = self.admin.list_topics(timeout=PATIENCE).topics
        own = sorted(name for name in topics if name.startswith(f"{self.name}-"))
        return [(name, number) for name in own for number in sorted(topics[name].partitions)]

    def _end(self, topic, partition):
        return self.consumer.get_watermark_offsets(TopicPartition(topic, partition))[1]

    def _records(self, topic, partition):
        """Read [offset, key, value, headers]. Of a compacted topic, keep each key's last."""
        self.consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
        records = []
        while not (message := self.consumer.poll(PATIENCE)).error():
            records.append([message.offset(), message.key(), message.value(), message.headers()])
        assert message.error().name() == "_PARTITION_EOF", message.error()
        if self._suffix(topic) in ("events", "mailbox", "dead-letters"):
            return records
        return sorted({record[1]: record for record in records}.values())


def lone_worker(recording):
    """Two runs leave RocksDB with two table files, of which the second deletes keys."""
    recording.run([*recording.clicks(1200), BAD_RECORD])
    erasures = [{"src": "u3", "op": "erase"}, {"dst": "a4", "op": "erase"}]
    recording.run([*recording.clicks(300), *erasures])


def tensor_worker(recording):
    """The last step is left part full."""
    adds = [event for event in recording.clicks(1000) if "op" not in event]
    tuples = [
        {
            "user": event["src"],
            "item": event["dst"],
            "place": f"p{len(event['src'] + event['dst'])}",
        }
        for event in adds
    ]
    assert len(tuples) % recording.settings["step_entries"]
    recording.run([*tuples, BAD_RECORD])


def group_with_unread_messages(recording):
    """Worker b stops. Worker a then forwards events, sends row deltas, and erases a dst."""
    a, b = recording.start(worker="a"), recording.start(worker="b")

    def both_have_a_shard():
        group = recording.admin.describe_consumer_groups([recording.name])[recording.name]
        members = [] if group.exception() else group.result().members
        return [len(member.assignment.topic_partitions) for member in members] == [1, 1]

    recording.wait_until(both_have_a_shard, "the group to form")
    recording.send([*recording.clicks(1200), BAD_RECORD])
    recording.wait_until_idle([0, 1])
    recording.stop(b)
    erased = next(item for item in ITEMS if recording.home(item) == 0)
    adds = [one for one in recording.clicks(80) if "op" not in one and one["dst"] != erased]
    recording.send([*adds, {"dst": erased, "op": "erase"}], partition=0)
    recording.wait_until_idle([0])
    recording.stop(a)


def unfinished_replay(recording):
    """An open transaction holds the replay at a known offset, where it is interrupted."""
    recording.send([BAD_RECORD, *recording.clicks(1199)])
    lasting = {"transactional.id": "held", "transaction.timeout.ms": 1000 * FIRST_START}
    held = Producer({"bootstrap.servers": recording.brokers} | lasting)
    held.init_transactions()
    held.begin_transaction()
    recording.send(recording.clicks(300), producer=held)
    replay = recording.start("replay")
    recording.wait_for_offset(0, 1)
    recording.wait_until_idle([])
    recording.stop(replay, code=1)
    held.commit_transaction()


TENSOR = {"model": "tensor", "modes": ["user", "item", "place"], "rank": 4, "step_entries": 64}
STATES = {
    "default": (lone_worker, {}),
    "paper": (lone_worker, {"preset": "paper", "seed": 7, "output_format": "json"}),
    "undirected": (lone_worker, {"undirected": True}),
    "tensor": (tensor_worker, TENSOR | {"output_format": "connect", "topic_per_role": True}),
    "group": (group_with_unread_messages, {"shards": 2}),
    "replay": (unfinished_replay, {}),
}


def main():
    with (
        release_python(__doc__) as python,
        Broker() as broker,
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(len(STATES)) as pool,
    ):

        def make(name):
            play, settings = STATES[name]
            recording = Recording(python, broker.address, Path(folder), name, **settings)
            with contextlib.closing(recording):
                play(recording)
                recording.freeze()

        list(pool.map(make, STATES))


if __name__ == "__main__":
    main()
