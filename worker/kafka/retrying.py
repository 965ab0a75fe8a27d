"""Asks Kafka again while its trouble may pass, as when a leader or a coordinator moves."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

import structlog
from confluent_kafka import KafkaError, KafkaException

from edgewake.schemas.errors import EdgewakeError
from edgewake.worker.kafka.clients import CONNECT_TIMEOUT, is_refusal

log = structlog.get_logger()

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
