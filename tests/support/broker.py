"""A real, one-node Apache Kafka on loopback, for tests and benchmarks."""

import contextlib
import random
import signal
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support.broker_hosts import ContainerHost, JavaHost, docker_answers

START_TIMEOUT = 180

# Starts in half the time, but never runs the optimising compiler: benchmarks want FULL_SPEED.
QUICK_START = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
FULL_SPEED = ("-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20")

ONE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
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
    extra server properties; they can name any of `files` by its bare name. `address` speaks
    plaintext, and `secure_address` speaks `secure_protocol`, such as SASL_SSL.
    """

    def __init__(
        self,
        properties: Mapping[str, object] | None = None,
        *,
        files: Mapping[str, bytes] | None = None,
        secure_protocol: str | None = None,
        java_options: Sequence[str] = QUICK_START,
    ) -> None:
        host = ContainerHost if docker_answers() else JavaHost
        ports = {name: free_port() for name in filter(None, ["PLAINTEXT", secure_protocol])}
        self.address = f"127.0.0.1:{ports['PLAINTEXT']}"
        self.secure_address = secure_protocol and f"127.0.0.1:{ports[secure_protocol]}"
        merged = {**ONE_NODE, **SHORT_WAITS, **_listeners(host.bind, ports), **(properties or {})}
        text = "".join(f"{key}={value}\n" for key, value in merged.items())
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

    def start(self) -> None:
        """Start, or start again with the same ports and data. Returns once Kafka answers."""
        self._host.start()
        deadline = time.monotonic() + START_TIMEOUT
        while not self._answers():
            if not self._host.running() or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{self._host.log()[-4000:]}")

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
        return bool(cluster.brokers) and all(partition.leader >= 0 for partition in partitions)


def _listeners(bind: str, ports: Mapping[str, int]) -> dict[str, str]:
    controller = f"127.0.0.1:{free_port()}"
    bound = [f"{name}://{bind}:{port}" for name, port in ports.items()]
    return {
        "controller.quorum.voters": f"1@{controller}",
        "listeners": ",".join([*bound, f"CONTROLLER://{controller}"]),
        "advertised.listeners": ",".join(f"{n}://127.0.0.1:{port}" for n, port in ports.items()),
        "listener.security.protocol.map": ",".join(
            ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in ports)]
        ),
    }
