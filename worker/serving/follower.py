"""Keeps a copy of the output topics in memory, from a thread of its own."""

import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import closing
from typing import Self

import structlog
from confluent_kafka import KafkaError, KafkaException, Message

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.worker.kafka.clients import CONNECT_TIMEOUT, PATIENCE, is_refusal, make_admin
from edgewake.worker.kafka.topics import Topics
from edgewake.worker.serving.copy import FairLock, VectorCopy
from edgewake.worker.serving.index import Table
from edgewake.worker.serving.reading import (
    ASK_EVERY,
    BATCH,
    NEVER,
    Fetcher,
    Moment,
    Outdated,
    Reading,
)

log = structlog.get_logger()

FIRST_READINGS = 3  # if so many are outdated before one is whole, more would fare no better
SLICE, PAUSE, BUSY = 32, 0.004, 0.005  # records; seconds between slices; and since the last query
LONGEST_TRANSACTION = 900.0  # seconds; Kafka's default `transaction.max.timeout.ms`

_followers: "weakref.WeakSet[OutputFollower]" = weakref.WeakSet()
_no_fork = threading.RLock()  # held while a reading changes, so that a child inherits it whole


class OutputFollower:
    """Reads committed vectors and tombstones from the start, and then as they come.

    When its reading is outdated it begins another, and answers from the old one until the new one
    is whole. Once it has caught up no trouble with Kafka stops it, and `staleness` tells of any.

    Making one blocks until a broker answers. It raises EdgewakeError if none does.
    """

    def __init__(self, settings: Settings, keeps_signs: bool = True) -> None:
        make_admin(settings)
        self._keeps_signs = keeps_signs
        self._settings, self._made_at = settings, Moment.now()
        self._reading = Reading(settings, keeps_signs)
        self._served: Reading | None = None
        self._restarts, self._queried_at = 0, -math.inf
        self._caught_up_at = self._fresh_at = self._wanted_at = self._asked_at = NEVER
        self._failure: str | None = None  # for good
        self._mismatch: str | None = None  # until the records fit the settings
        self._trouble: str | None = None  # until Kafka answers
        with _no_fork:
            _followers.add(self)
            self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def caught_up(self) -> bool:
        """Whether it answers queries: it has read the topics to their ends, and follows them."""
        return self._refusal() is None

    @property
    def staleness(self) -> float:
        """All that was committed this many seconds ago has been read. Infinite at first."""
        return self._fresh_at.age()

    @property
    def skipped(self) -> int:
        """How many of the records behind its answers were no vectors of the deployment."""
        return (self._served or self._reading).vectors.skipped

    def wait_until_caught_up(self, patience: float = PATIENCE) -> None:
        """Block until all that is committed now has been read, up to any open transaction.

        Raises EdgewakeError if it has stopped, or gets no nearer in `patience` seconds.
        """
        stuck = f"Kafka at {self._settings.brokers} stopped sending records; try again"
        self._wait(lambda: self._caught_up_at, patience, stuck)

    def wait_until_fresh(self, patience: float = 2 * PATIENCE) -> None:
        """Likewise, but also wait for open transactions to end, and for what lies behind them."""
        stuck = "a transaction on the output topic stays open, or Kafka is away; try again"
        self._wait(lambda: self._fresh_at, patience, stuck)

    def raise_if_stuck(self) -> None:
        """Raise EdgewakeError if it cannot answer, and waiting would not help."""
        if cause := self._stopped() or (None if self.caught_up else self._mismatch):
            raise EdgewakeError(cause)

    def counts(self) -> dict[str, int]:
        """Return how many vectors each role has. Raises EdgewakeError unless it is caught up."""
        return {role: len(index) for role, index in self.current().indexes.items()}

    def has(self, role: str, id: str) -> bool:
        """Say whether a node has a vector. Raises EdgewakeError unless it is caught up."""
        return str(id) in self.current().indexes.get(role, ())

    def tables(self) -> dict[str, Table]:
        """Return a copy of the vectors, by role. Raises EdgewakeError unless it is caught up."""
        with (copy := self.current()).lock:
            return {role: index.table() for role, index in copy.indexes.items()}

    def close(self) -> None:
        """Stop reading. If the broker is gone, this blocks for some seconds."""
        if self._pid == os.getpid():
            self._stop("the client is closed")
            self._thread.join()

    def current(self) -> VectorCopy:
        """Return what it answers from. Raises EdgewakeError unless it is caught up."""
        if (refusal := self._refusal()) or self._served is None:
            raise EdgewakeError(refusal)
        self._queried_at = time.monotonic()
        return self._served.vectors

    def _refusal(self) -> str | None:
        if cause := self._stopped():
            return cause
        if self._served is None:
            return self._mismatch or "the vectors are still being read; call `wait_until_caught_up`"
        return None if self._served.vectors.indexes else self._mismatch

    def _stopped(self) -> str | None:
        if self._pid != os.getpid():
            return (
                "the process was forked without Python's fork hooks; "
                "make the client after the fork, as with uWSGI's --lazy-apps"
            )
        return self._failure

    def _wait(self, reached: Callable[[], Moment], patience: float, stuck: str) -> None:
        if cause := self._stopped():
            raise EdgewakeError(cause)
        with self._changed:
            self._wanted_at = now = Moment.now()
            unread = self._unread()
            while not self._changed.wait_for(
                lambda: self._failure or self._mismatch or reached() >= now, patience
            ):
                before, unread = unread, self._unread()
                if unread == before:
                    raise EdgewakeError(f"{stuck} ({self._trouble})" if self._trouble else stuck)
            if cause := self._failure or self._mismatch:
                raise EdgewakeError(cause)

    def _unread(self) -> int:
        reading = self._reading
        return reading.written.unread(reading.reached)

    def _start(self) -> None:
        self._pid, self._changed = os.getpid(), threading.Condition()
        self._thread = threading.Thread(target=self._run, name="edgewake-client", daemon=True)
        self._thread.start()

    def _stop(self, cause: str) -> None:
        with self._changed:
            self._failure = self._failure or cause
            self._changed.notify_all()

    def _run(self) -> None:
        """Only this frame may hold the connections. A fork's child then never frees them, which
        would wait for librdkafka's threads, and those stay with the parent.
        """
        try:
            while not self._failure:
                try:
                    with closing(Fetcher(self._settings)) as fetcher:
                        while not self._failure:
                            self._step(fetcher)
                except (KafkaException, EdgewakeError) as error:
                    self._report(error)
                    with self._changed:
                        self._changed.wait_for(lambda: self._failure, ASK_EVERY)
        finally:
            self._stop("the client's thread failed; its traceback has the cause")

    def _step(self, fetcher: Fetcher) -> None:
        reading = self._reading
        try:
            if self._wanted_at > self._asked_at or self._asked_at.age() >= ASK_EVERY:
                self._ask(fetcher, reading)
                messages = []
            else:
                messages = fetcher.fetch(reading)
        except Outdated as cause:
            self._restarts += 1
            if self._served is None and self._restarts >= FIRST_READINGS:
                raise EdgewakeError(f"cannot read the output topic to its end: {cause}") from None
            log.warning("reading the output topic anew", cause=str(cause))
            self._reading, self._asked_at = Reading(self._settings, self._keeps_signs), NEVER
            return
        self._apply(reading, messages)
        if reading is self._served or reading.is_whole():
            self._serve(reading)

    def _apply(self, reading: Reading, messages: list[Message]) -> None:
        """While queries come, spread a commit's records out between them. A backlog cannot wait."""
        while (
            len(messages) in range(SLICE + 1, BATCH) and time.monotonic() - self._queried_at < BUSY
        ):
            with _no_fork:
                reading.apply(messages[:SLICE])
            messages = messages[SLICE:]
            time.sleep(PAUSE)
        with _no_fork:
            reading.apply(messages)

    def _ask(self, fetcher: Fetcher, reading: Reading) -> None:
        """If one broker does not answer, the partitions of the others are still read."""
        try:
            ends = fetcher.ends()
        except KafkaException as error:
            if is_refusal(error.args[0]):
                raise
            self._asked_at = Moment.now()
            self._report(error)
            if _is_missing(error) and reading.reached:
                raise Outdated("the topic was deleted") from None
            return
        reading.check(ends, fetcher.retention)
        with _no_fork:
            reading.aim(ends)
        # Slow answers must leave time for reading, unless somebody waits for a newer one.
        self._asked_at = ends.asked_at if self._wanted_at > ends.asked_at else Moment.now()
        self._trouble = None

    def _serve(self, reading: Reading) -> None:
        """Answer from a whole reading, and only then say how fresh it is."""
        mismatch, old = reading.vectors.mismatch(), self._served
        if mismatch and mismatch != self._mismatch and old:
            log.warning("cannot follow the output topic", cause=mismatch)
        with self._changed:
            self._mismatch = mismatch
            if not mismatch and not (old and reading.is_filling(old)):
                self._served, self._caught_up_at = reading, reading.stable.at
                self._fresh_at = max(self._fresh_at, reading.written.at)
                if self._fresh_at == NEVER:  # it began behind a transaction of unknown age
                    self._fresh_at = reading.stable.at.earlier(LONGEST_TRANSACTION)
            self._changed.notify_all()

    def _report(self, error: KafkaException | EdgewakeError) -> None:
        """Stop at what only the user can mend, unless there are vectors to answer from."""
        if isinstance(error, EdgewakeError):
            cause, lasts = str(error), True
        elif _is_missing(error):
            cause = (
                f"the output topic {' or '.join(Topics.of(self._settings).outputs)} does not "
                "exist; give the `name` and the output settings that the worker has"
            )
            lasts = self._made_at.age() > CONNECT_TIMEOUT  # it may be new, or a broker may lag
        else:
            cause = f"cannot follow the output topic: {error.args[0].str()}"
            lasts = is_refusal(error.args[0])
        if self._served is None and lasts:
            self._stop(cause)
        elif self._served and not self._trouble:
            log.warning("answering from memory", cause=cause)
        self._trouble = cause


def _is_missing(error: KafkaException) -> bool:
    return bool(error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART)


def _follow_in_child() -> None:
    """The child keeps the vectors, and reads on with a thread and connections of its own."""
    _no_fork.release()
    for follower in list(_followers):
        for reading in filter(None, (follower._reading, follower._served)):
            reading.vectors.lock = FairLock()  # its holder may not have come along
        follower._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_follow_in_child
    )


def wait_for_vectors(follower: OutputFollower, settings: Settings) -> None:
    """Block until all that is committed now has been read. Raises EdgewakeError if that is none."""
    follower.wait_until_caught_up()
    if follower.staleness > PATIENCE:
        log.warning("waiting for an open transaction on the output topic to end")
    follower.wait_until_fresh()
    if follower.skipped:
        log.warning("skipped records of the output that are no vectors", count=follower.skipped)
    if not follower.counts():
        raise EdgewakeError(f"{' and '.join(Topics.of(settings).outputs)} holds no vectors yet")


def read_published(settings: Settings) -> dict[str, Table]:
    """Read all that is committed to the deployment's output topics now."""
    with OutputFollower(settings) as follower:
        wait_for_vectors(follower, settings)
        return follower.tables()
