"""Plans the replay of files."""

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.stored.manifest import Replay
from edgewake.worker.input.event_times import describe_time
from edgewake.worker.input.files.history import History
from edgewake.worker.input.handover import MOST_TIES, choose_cut, cut_among
from edgewake.worker.input.replay_range import Range
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import Layout


class HistoryPlan:
    """`text` tells it from other replays. Raises EdgewakeError if no event is in the range."""

    def __init__(self, history: History, asked: Range) -> None:
        self._history, self._asked = history, asked
        self._latest = history.latest(MOST_TIES + 1) if history.timed else []
        self.last_ts = self._latest[0].ts if self._latest else None
        self.text = f"of files with the hash {history.fingerprint[:16]}{asked.describe_times()}"
        if asked.describe_times() and not history.timed:
            raise EdgewakeError("the files have no times, so they cannot be cut by event time")
        self._count = history.count(asked.since, asked.until)
        if not self._count:
            raise EdgewakeError(
                f"the range{asked.describe_times()}, is empty: the files' events are {self._span()}"
            )

    def plan(self, reader: OffsetReader, layout: Layout) -> Replay:
        since, until = self._asked.since, self._asked.until
        cut = choose_cut(reader, layout, until, self.last_ts)
        if cut and until is None:
            cut = cut_among(cut, self._latest)
        return Replay(self.text, {}, {}, since=since, until=until, cut=cut)

    def describe(self) -> str:
        total = self._history.total
        some = f"{self._count:,} of " if self._count < total else ""
        return f"{some}{total:,} events {self._span()}"

    def _span(self) -> str:
        history = self._history
        if not history.timed:
            return "with no times"
        return f"from {describe_time(history.first_ts)} to {describe_time(history.last_ts)}"
