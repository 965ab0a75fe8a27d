"""A real Apache Kafka node on loopback, for tests and benchmarks."""

import contextlib
import os
import random
import signal
import socket
import string
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support.broker_hosts import (
    ContainerHost,
    JavaHost,
    class_archive,
    docker_answers,
    has_java,
)

START_TIMEOUT = 180

# Starts in half the time, but never runs the optimising compiler: benchmarks want FULL_SPEED.
QUICK_START = (
    *("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"),
    *("-XX:+IgnoreUnrecognizedVMOptions", "-XX:+UseTransparentHugePages"),  # only Linux has them
)
FULL_SPEED = ("-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20")

ONE_NODE = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "log.dirs": "kafka-data",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 2,
    "log.cleaner.dedupe.buffer.size": 32 * 2**20,
}
# With QUICK_START only. The cleaner wipes its whole buffer for each partition.
FRUGAL = {
    "num.network.threads": 1,
    "num.io.threads": 3,
    "background.threads": 2,
    "group.coordinator.threads": 1,
    "log.cleaner.dedupe.buffer.size": 2 * 2**20,
    "log.index.size.max.bytes": 2**18,
}
SHORT_WAITS = {
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 5000,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "log.initial.task.delay.ms": 1000,
    "log.cleaner.backoff.ms": 500,
    "log.retention.check.interval.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
}


def free_port() -> int:
    """Find a loopback port below the ephemeral range, so no client takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Broker:
    """A broker in a container where a Docker engine answers, else in a JVM on this machine.

    `with Broker() as broker` starts it, and at the end removes it and its data. `properties` are
    extra server properties; they can name any of `files` by its bare name, and a listener's port
    as in `$PLAINTEXT`. `address` speaks plaintext, and `secure_address` speaks `secure_protocol`,
    such as SASL_SSL. It is a cluster by itself, unless it is one `node` of the `voters`, which give
    each node's controller address.
    """

    def __init__(
        self,
        properties: Mapping[str, object] | None = None,
        *,
        files: Mapping[str, bytes] | None = None,
        secure_protocol: str | None = None,
        java_options: Sequence[str] = QUICK_START,
        node: int = 1,
        voters: Mapping[int, str] | None = None,
        in_container: bool = True,  # where Docker answers
    ) -> None:
        self.node = node
        # Nodes that advertise loopback could not reach each other from containers.
        host = ContainerHost if in_container and docker_answers() and not voters else JavaHost
        ports = {name: free_port() for name in filter(None, ["PLAINTEXT", secure_protocol])}
        self.address = f"127.0.0.1:{ports['PLAINTEXT']}"
        self.secure_address = secure_protocol and f"127.0.0.1:{ports[secure_protocol]}"
        network = _network(host.bind, ports, node, voters or {node: f"127.0.0.1:{free_port()}"})
        frugal = FRUGAL if java_options == QUICK_START else {}
        merged = {**ONE_NODE, **SHORT_WAITS, **frugal, **network, **(properties or {})}
        text = "".join(f"{key}={value}\n" for key, value in merged.items())
        text = string.Template(text).safe_substitute(ports)
        self._host = host(
            {"server.properties": text.encode(), **(files or {})}, [*ports.values()], java_options
        )

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self._host.pid

    @property
    def folder(self) -> Path:
        """Where a broker that is not in a container keeps its files."""
        return self._host.folder

    def start(self) -> None:
        """Start, or start again with the same ports and data. Returns once Kafka answers."""
        self.launch()
        self.wait_until_up()

    def launch(self) -> None:
        """Start, and return at once."""
        self._host.start()

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while not self._answers():
            if not self._host.running() or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{self._host.log()[-4000:]}")
            time.sleep(0.1)

    def stop(self) -> None:
        """Shut down cleanly, keeping the data."""
        self._host.end(signal.SIGTERM)

    def kill(self) -> None:
        """End as `kill -9` does, keeping the data."""
        self._host.end(signal.SIGKILL)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Keep the connections open, but answer nothing."""
        self._host.send(signal.SIGSTOP)
        try:
            yield
        finally:
            self._host.send(signal.SIGCONT)

    @contextlib.contextmanager
    def slowed(self, pause: float = 0.4) -> Iterator[None]:
        """Stand still for four fifths of the time, `pause` seconds at a stretch."""
        done = threading.Event()

        def stutter() -> None:
            while not done.wait(pause / 4):
                with self.frozen():
                    done.wait(pause)

        thread = threading.Thread(target=stutter)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def close(self) -> None:
        """End the broker and remove its data."""
        if self._host.running():
            self.kill()
        self._host.remove()

    def _answers(self) -> bool:
        admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})
        try:
            cluster = admin.list_topics(timeout=1)
        except KafkaException:
            return False
        partitions = [p for topic in cluster.topics.values() for p in topic.partitions.values()]
        own = [partition for partition in partitions if self.node in partition.replicas]
        return self.node in cluster.brokers and all(partition.leader >= 0 for partition in own)


def archive_classes() -> None:
    """Run a broker once and keep its loaded classes, which saves others a third of their start."""
    archive = class_archive()
    if has_java() and not docker_answers() and not archive.exists():
        draft = archive.with_suffix(f".{os.getpid()}")
        with Broker(java_options=(*QUICK_START, f"-XX:ArchiveClassesAtExit={draft}")) as broker:
            broker.stop()
        with contextlib.suppress(FileNotFoundError):  # not every JVM can write one
            draft.rename(archive)


def _network(
    bind: str, ports: Mapping[str, int], node: int, voters: Mapping[int, str]
) -> dict[str, object]:
    bound = [f"{name}://{bind}:{port}" for name, port in ports.items()]
    return {
        "node.id": node,
        "controller.quorum.voters": ",".join(f"{one}@{at}" for one, at in voters.items()),
        "listeners": ",".join([*bound, f"CONTROLLER://{voters[node]}"]),
        "advertised.listeners": ",".join(f"{n}://127.0.0.1:{port}" for n, port in ports.items()),
        "listener.security.protocol.map": ",".join(
            ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in ports)]
        ),
    }
