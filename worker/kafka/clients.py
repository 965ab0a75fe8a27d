"""Makes Kafka clients with the properties that the promises need, and waits out their trouble."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import structlog
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings

log = structlog.get_logger()

Client = TypeVar("Client")

CONNECT_TIMEOUT = 10.0
FAILURES_EVERY = 5.0  # seconds between lines on lost connections, which come by the hundred

MSK_IAM = "AWS_MSK_IAM"  # the `sasl.mechanism` of Java's clients, which librdkafka lacks

COMMON_DEFAULTS = {
    "log_level": 4,
    "reconnect.backoff.max.ms": 1_000,
    "retry.backoff.max.ms": 250,  # also paces the search for a new leader
}
ADMIN_PROPERTIES = {
    "log_level": 0,
    "allow.auto.create.topics": False,
    # Its requests go where its metadata points, and their failure does not renew that.
    "topic.metadata.refresh.interval.ms": 5_000,
}
PRODUCER_DEFAULTS = {
    "compression.type": "none",  # vectors do not compress
    "linger.ms": 5,
    "queue.buffering.max.messages": 0,
    "retry.backoff.ms": 10,
    "socket.nagle.disable": True,
}
CONSUMER_DEFAULTS = {
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 50,
    "queued.max.messages.kbytes": 16_384,
    "session.timeout.ms": 30_000,
    "heartbeat.interval.ms": 1_000,
}

REFUSALS = frozenset(
    {
        KafkaError.CLUSTER_AUTHORIZATION_FAILED,
        KafkaError.GROUP_AUTHORIZATION_FAILED,
        KafkaError.INCONSISTENT_GROUP_PROTOCOL,
        KafkaError.INVALID_CONFIG,
        KafkaError.INVALID_PARTITIONS,
        KafkaError.INVALID_REPLICATION_FACTOR,
        KafkaError.INVALID_SESSION_TIMEOUT,
        KafkaError.INVALID_TRANSACTION_TIMEOUT,
        KafkaError.MSG_SIZE_TOO_LARGE,
        KafkaError.POLICY_VIOLATION,
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
        KafkaError.TOPIC_DELETION_DISABLED,
        KafkaError.TOPIC_EXCEPTION,
        KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    }
)


class _Forward(logging.Handler):
    """Passes librdkafka's lines on, less its notes on properties meant for another client."""

    _quiet_until = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message.startswith("FAIL "):
            if time.monotonic() < self._quiet_until:
                return
            self._quiet_until = time.monotonic() + FAILURES_EVERY
        if "CONFWARN" not in message:
            log.warning("librdkafka", message=message)


_librdkafka = logging.Logger("librdkafka")
_librdkafka.addHandler(_Forward())


def is_refusal(error: KafkaError) -> bool:
    """Say whether the broker said no in a way that trying again cannot change."""
    return error.code() in REFUSALS


def make_admin(settings: Settings) -> AdminClient:
    """Connect to the brokers. Raises EdgewakeError, with the cause, if none answers."""
    causes: list[str] = []

    def remember(error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            causes[:] = [error.str()]

    # It drops the bootstrap servers at their first answer, so the second tests the advertised ones.
    fixed = ADMIN_PROPERTIES | {"error_cb": remember, "metadata.recovery.strategy": "none"}
    probe = _make(AdminClient, settings, {}, fixed)
    try:
        for _ in range(2):
            probe.list_topics(timeout=CONNECT_TIMEOUT)
    except KafkaException as error:
        probe.poll(0)
        cause = causes[0] if causes else error.args[0].str()
        raise EdgewakeError(
            f"cannot reach Kafka at {settings.brokers} ({cause}); check the settings `brokers` "
            "and `kafka`, and the addresses that the brokers advertise"
        ) from None
    return make_lazy_admin(settings)


def make_lazy_admin(settings: Settings) -> AdminClient:
    """Make an admin client without waiting for a broker."""
    return _make(AdminClient, settings, {}, ADMIN_PROPERTIES)


def make_producer(
    settings: Settings, fixed: dict[str, Any] | None = None, defaults: dict[str, Any] | None = None
) -> Producer:
    """Make an idempotent producer that partitions keys as Java's client does.

    The setting `kafka` overrides `defaults`, but not `fixed`.
    """
    promised = {"enable.idempotence": True, "partitioner": "murmur2_random"}
    return _make(Producer, settings, PRODUCER_DEFAULTS | (defaults or {}), promised | (fixed or {}))


def make_consumer(
    settings: Settings, fixed: dict[str, Any] | None = None, defaults: dict[str, Any] | None = None
) -> Consumer:
    """Make a consumer that reads committed records, reports each end, and commits nothing.

    It joins the deployment's group only if it is told to subscribe.
    """
    promised = {
        "group.id": settings.name,
        "group.protocol": "classic",
        "partition.assignment.strategy": "roundrobin,range",
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
    }
    return _make(Consumer, settings, CONSUMER_DEFAULTS | (defaults or {}), promised | (fixed or {}))


def _make(
    kind: Callable[[dict[str, Any]], Client],
    settings: Settings,
    defaults: dict[str, Any],
    fixed: dict[str, Any],
) -> Client:
    given = _given_properties(settings)
    base = {"bootstrap.servers": settings.brokers, "client.id": "edgewake", "logger": _librdkafka}
    try:
        return kind({**base, **COMMON_DEFAULTS, **defaults, **given, **fixed})
    except KafkaException as error:
        if error.args[0].code() == KafkaError.SASL_AUTHENTICATION_FAILED:
            raise  # no token came in time, which may pass
        raise EdgewakeError(f"setting `kafka`: {error.args[0].str()}") from None


def _given_properties(settings: Settings) -> dict[str, Any]:
    given = {key: value.get_secret_value() for key, value in settings.kafka.items()}
    if MSK_IAM not in (given.get("sasl.mechanism"), given.get("sasl.mechanisms")):
        return given
    try:
        from edgewake.worker.kafka.msk_iam import login_properties
    except ImportError as error:
        raise EdgewakeError(
            f"{MSK_IAM} needs edgewake's extra `msk` ({error}): "
            "pip install aws-msk-iam-sasl-signer-python"
        ) from None
    given.pop("sasl.mechanisms", None)
    return given | login_properties(settings.brokers)


Answer = TypeVar("Answer")

PATIENCE = 60.0  # seconds; with Kafka's defaults, a dead broker is replaced in 10 to 20
FIRST_TIMEOUT = 2.0
LOG_EVERY = 5.0

shutdown = threading.Event()  # once the process is told to stop, nothing is tried again


def retry(
    what: str,
    ask: Callable[[float], Answer],
    refresh: Callable[[float], object] = lambda _: None,
    patience: float | None = None,
) -> Answer:
    """Call `ask` until it raises no KafkaException, and `refresh` before each new try.

    Both take a timeout. It starts short, as a client waits all of it for a dead broker that its
    metadata still names, and grows, for a broker that is only slow. `what` completes "cannot".
    Raises KafkaException for a refusal or after `patience`, and EdgewakeError for a lost topic.
    """
    began = time.monotonic()
    log_at, timeout, stale = FIRST_TIMEOUT, FIRST_TIMEOUT, False
    while True:
        try:
            if stale:
                refresh(timeout)
            return ask(timeout)
        except KafkaException as failure:
            error: KafkaError = failure.args[0]
        waited, cause = time.monotonic() - began, f"cannot {what}: {error.str()}"
        if is_refusal(error) or shutdown.is_set():
            raise failure_of(error.code(), cause)
        # A new topic reaches each broker at its own time, but that takes moments.
        if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART and waited > CONNECT_TIMEOUT:
            raise EdgewakeError(f"{cause}; start again to see what can be done")
        if waited > (PATIENCE if patience is None else patience):
            raise failure_of(error.code(), f"{cause}, for {waited:.0f} s; check the brokers")
        if waited >= log_at:
            log_at = waited + LOG_EVERY
            log.warning("waiting for Kafka", to=what, cause=error.str())
        shutdown.wait(min(0.05 + waited / 10, 1.0))
        timeout, stale = min(max(waited / 2, FIRST_TIMEOUT), CONNECT_TIMEOUT), True


def failure_of(code: int, cause: str) -> KafkaException:
    return KafkaException(KafkaError(code, cause))


MOST_UNCONFIRMED_BYTES = 32 << 20


def send_records(settings: Settings, topic: str, records: Iterable[tuple[bytes, bytes]]) -> int:
    """Block until Kafka has the keys and values, and return the offset after the last.

    Raises KafkaException or EdgewakeError.
    """
    failures: list[KafkaError] = []
    end = unconfirmed = 0

    def note(error: KafkaError | None, message: Message) -> None:
        nonlocal end
        failures.extend(filter(None, [error]))
        end = max(end, (message.offset() or 0) + 1)

    def flush() -> None:
        if producer.flush(PATIENCE):
            raise EdgewakeError(f"Kafka does not take records for {topic}; try again")
        if failures:
            raise KafkaException(failures[0])

    producer = make_producer(settings)
    for key, value in records:
        producer.produce(topic, value, key, 0, on_delivery=note)
        if (unconfirmed := unconfirmed + len(value)) > MOST_UNCONFIRMED_BYTES:
            flush()
            unconfirmed = 0
    flush()
    return end


def stop_on_signals() -> threading.Event:
    """Return an event that SIGTERM or SIGINT sets. A second SIGINT ends the process at once."""

    def handle(_number: int, _frame: object) -> None:
        shutdown.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    signal.signal(signal.SIGTERM, handle)
    signal.signal(signal.SIGINT, handle)
    return shutdown
