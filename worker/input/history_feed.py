"""Feeds a replay with the events of files, in place of the input topic."""

from collections.abc import Iterator, Mapping
from typing import Protocol

from edgewake.schemas.events import Event
from edgewake.schemas.settings import Settings
from edgewake.worker.clock import Clock
from edgewake.worker.input.feed import Feed, Taken
from edgewake.worker.input.lag import Lag
from edgewake.worker.input.time_filters import TimeFilter
from edgewake.worker.kafka.offsets import Partition


class Events(Protocol):
    """Events in an order that is the same each time, as a `History` has them."""

    @property
    def total(self) -> int: ...

    def batches(self, skip: int = 0) -> Iterator[list[Event]]: ...


class HistoryFeed(Feed):
    """Goes on after the first `done` events. Of Kafka's topics it reads only the `others`."""

    def __init__(
        self,
        settings: Settings,
        history: Events,
        done: int,
        others: Mapping[Partition, int],
        clock: Clock,
        by_time: TimeFilter | None,
    ) -> None:
        super().__init__(settings, {}, others, True, clock, by_time=by_time)
        self._batches = history.batches(done)
        self._left, self._taken = history.total - done, 0

    @property
    def premapped(self) -> int:
        """Files prove nothing of how the settings fit the topic."""
        return self._taken

    def take(self) -> Taken:
        events = next(self._batches) if self._left else []
        self._left -= len(events)
        self._taken += len(events)
        kept = list(filter(self._by_time.keeps, events)) if self._by_time else events
        return Taken(kept, [], len(events) - len(kept))

    def lag(self) -> Lag:
        return Lag(self._left)

    def is_behind(self) -> bool:
        return self._left > 0
