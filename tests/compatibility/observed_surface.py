"""Runs edgewake on a broker, and lists what it reads and writes there, a fact a line."""

import contextlib
import itertools
import json
import re
import subprocess
import sys
import urllib.request
import uuid

import msgpack
import numpy as np
import pyarrow.parquet
from click.testing import CliRunner
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from prometheus_client.parser import text_string_to_metric_families

from edgewake.worker.cli import edgewake
from tests.support.broker import free_port
from tests.support.click_stream import clicks
from tests.support.waiting import PATIENCE, wait_until

RECORD_TIME_MS = 1_700_000_500_000
TENSOR = ("--model", "tensor", "--modes", "src,dst,place", "--rank", 2, "--step-entries", 64)
EVENTS = (
    {"src": "u1", "dst": "a1"},
    {"src": 42, "dst": "é", "ts": 1_700_000_400.5, "weight": 2.5, "op": "add", "other": [1]},
    {"src": "u1", "dst": "a1", "ts": "2023-11-14T22:20:00Z", "weight": None, "op": "remove"},
    {"src": "u2", "op": "erase"},
    {"dst": "a2", "op": "erase"},
    {"src": "u1"},
)


def keys_of(value, path=""):
    """Name each key of a decoded document, and the type of each value that is not null."""
    if path:
        yield path
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from keys_of(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from keys_of(inner, f"{path}[]")
    elif value is not None:
        yield f"{path} is {'number' if type(value) in (int, float) else type(value).__name__}"


class Observation:
    """Three small deployments of one input topic: one for each format of vectors."""

    def __init__(self, brokers, folder):
        self.brokers, self.folder = brokers, folder
        self.name = f"surface-{uuid.uuid4().hex[:12]}"
        self.topic, self.file = f"{self.name}.input", folder / "events.jsonl"
        self.admin = AdminClient({"bootstrap.servers": brokers})
        self.producer = Producer({"bootstrap.servers": brokers})
        events = [
            one | {"place": one["dst"][-1]} for one in itertools.islice(clicks(users=30), 600)
        ]
        self.file.write_text("".join(f"{json.dumps(event)}\n" for event in events))

    def facts(self):
        try:
            yield from self._json("evaluate", self.file, "--report", self.folder / "report.html")
            yield from self._json("evaluate", self.file, *TENSOR)
            self._call("send", self.file, *self._flags(), "--topic", self.topic, *TENSOR)
            yield from self._replays()
            yield from self._input()
            yield from self._live_worker()
            yield from self._commands()
            yield from self._dead_letters()
            yield from self._vectors("msgpack", f"{self.name}-vectors")
            for name in set(self._topics()) - {self.topic}:
                yield f"topic {name.replace(self.name, 'NAME')}"
        finally:
            for name in self._topics():
                self.admin.delete_topics([name])[name].result()

    def _flags(self, suffix=""):
        return "--brokers", self.brokers, "--name", self.name + suffix

    def _call(self, *arguments):
        result = CliRunner().invoke(edgewake, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0 or arguments[0] == "check", result.output
        return result.stdout

    def _json(self, command, *arguments):
        printed = json.loads(self._call(command, *arguments, "--json"))
        return (f"json {command} {key}" for key in keys_of(printed))

    def _topics(self):
        topics = self.admin.list_topics(timeout=PATIENCE).topics
        return [name for name in topics if name.startswith(self.name)]

    def _records(self, topic):
        config = {"bootstrap.servers": self.brokers, "group.id": "-", "enable.auto.commit": False}
        with Consumer(config | {"enable.partition.eof": True, "fetch.wait.max.ms": 10}) as consumer:
            consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
            while not (message := consumer.poll(PATIENCE)).error():
                yield message

    def _replays(self):
        """The deployments `NAME.edges` and `NAME.tensor`."""
        common = "--topic", self.topic, "--state-dir", self.folder, "--output-format"
        self._call("replay", *self._flags(".edges"), *common, "json", "--topic-per-role")
        self._call("replay", *self._flags(".tensor"), *common, "connect", *TENSOR)
        yield from self._vectors("json", f"{self.name}.edges-vectors-dst")
        yield from self._vectors("connect", f"{self.name}.tensor-vectors")
        yield from self._json("inspect", *self._flags(".edges"))
        yield from self._json("inspect", *self._flags(".tensor"), "--components")

    def _input(self):
        """Each record goes in twice, as `check` reads no fewer."""
        for (form, encode), event in itertools.product(
            [("msgpack", msgpack.packb), ("json", json.dumps)], EVENTS
        ):
            for _ in range(2):
                self.producer.produce(
                    self.topic, encode(event), "key", timestamp=RECORD_TIME_MS, headers={"own": "1"}
                )
            assert self.producer.flush(PATIENCE) == 0
            flags = *self._flags(), "--topic", self.topic, "--sample", 2, "--input-format", form
            printed = json.loads(self._call("check", *flags, "--json"))
            yield from (f"json check {key}" for key in keys_of(printed))
            [group] = printed["groups"]
            read = group["examples"][0].get("event", {"verdict": group["verdict"]})
            for key, value in read.items():
                yield f"record {form} event {json.dumps(event)} gives {key} {json.dumps(value)}"

    def _live_worker(self):
        address = f"127.0.0.1:{free_port()}"
        flags = *self._flags(), "--topic", self.topic, "--http", address, "--log-format", "json"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def metrics_once_ranked():
            """The quality has no labels to show until some thousands of events have come."""
            assert worker.poll() is None, log.read_text()
            with contextlib.suppress(OSError), direct.open(f"http://{address}/metrics") as answer:
                if "edgewake_quality_mrr{" in (text := answer.read().decode()):
                    return text
                for line in self.file.read_text().splitlines()[:300]:
                    self.producer.produce(self.topic, line)
                assert self.producer.flush(PATIENCE) == 0
            return None

        log = self.folder / "log"
        with log.open("w") as file:
            command = [sys.executable, "-m", "edgewake.worker", "run", *flags]
            worker = subprocess.Popen(command, cwd=self.folder, stderr=file)
        try:
            text = wait_until(metrics_once_ranked, "the worker to rank events", pause=0.3)
            for path in ("/live", "/ready", "/metrics"):
                with direct.open(f"http://{address}{path}") as answer:
                    yield f"metric endpoint {path} answers {answer.status}"
        finally:
            worker.terminate()
            assert worker.wait(PATIENCE) == 0, log.read_text()
        yield from _metrics(text)
        lines = [set(keys_of(json.loads(line))) for line in log.read_text().splitlines()]
        yield from (f"json log line {key}" for key in set.intersection(*lines))

    def _commands(self):
        yield from self._json("inspect", *self._flags())
        yield from self._json("recommend", "u1", *self._flags())
        for name in ("vectors.npz", "vectors.parquet"):
            self._call("export", self.folder / name, *self._flags())
        for name, array in np.load(self.folder / "vectors.npz").items():
            kind = "text" if array.dtype.kind == "U" else array.dtype
            yield f"record npz {name} is {kind} in {array.ndim} dimensions"
        for column in pyarrow.parquet.read_schema(self.folder / "vectors.parquet"):
            kind = re.sub(r"\[\d+\]", "", str(column.type))
            yield f"record parquet {column.name} is {kind}"

    def _dead_letters(self):
        *_, letter = self._records(f"{self.name}-dead-letters")
        yield f"record dead letter has key {letter.key()} and value {letter.value()}"
        for name, value in letter.headers():
            yield f"record dead letter has header {name}"
            if name != "edgewake.reason":
                text = value.decode().replace(self.topic, "TOPIC")
                yield f"record dead letter header {name} is {text}"

    def _vectors(self, form, topic):
        for record in self._records(topic):
            if record.value() is None:
                continue
            value = (msgpack.unpackb if form == "msgpack" else json.loads)(record.value())
            fields = value.get("payload", value)
            yield from (f"record {form} vector {key}" for key in keys_of(value))
            keyed = record.key().decode() == f"{fields['role']}:{fields['id']}"
            yield f"record {form} vector of {fields['role']} has the key ROLE:ID: {keyed}"
            for field in value.get("schema", {}).get("fields", ()):
                yield f"record {form} vector has the schema field {json.dumps(field)}"
            if "schema" in value:
                yield f"record {form} vector has the schema name {value['schema']['name']}"
            if form == "msgpack":
                exported = np.load(self.folder / "vectors.npz")[f"{fields['role']}_vectors"]
                if fields["vector"] in map(bytes, exported.astype("<f4")):
                    yield "record msgpack vector .vector holds little-endian float32"


def _metrics(text):
    for family in text_string_to_metric_families(text):
        if family.name.startswith("edgewake_") and not family.name.endswith("_created"):
            yield f"metric {family.name} is a {family.type}"
            for sample in family.samples:
                yield f"metric {sample.name} has the labels {sorted(sample.labels)}"
                for label, value in sample.labels.items():
                    if label != "le":
                        yield f"metric {sample.name} has {label}={value}"
