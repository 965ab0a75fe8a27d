"""One pass over files, which maps their rows to tables of events."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import structlog

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import Event, events_of
from edgewake.schemas.settings import Settings
from edgewake.worker.consume.decoders import Outcome
from edgewake.worker.tools.doubts import Doubt, Doubts
from edgewake.worker.tools.files.event_tables import bulk_events, to_table
from edgewake.worker.tools.files.formats import read_source
from edgewake.worker.tools.files.paths import find_files, name_of
from edgewake.worker.tools.files.source import RowBatch, Source, naming, unpack_all

log = structlog.get_logger()

Judge = Callable[[Source, int, object, Outcome], object]
Report = Callable[[int, int], object]


class Catalogue(NamedTuple):
    """Where a file's events lie among those of all files, and whether they have times."""

    positions: range
    timed: bool


class Scan:
    """`timed`, `catalogues` and `doubts` hold for the files read so far. Raises EdgewakeError.

    A catalogue is a file of tags alone. It need not have times because the others do.
    """

    def __init__(self, paths: Sequence[Path], settings: Settings) -> None:
        self._files, self._settings = find_files(paths), settings
        self._name = ", ".join(map(name_of, paths[:3])) + "..." * (len(paths) > 3)
        self.timed = False
        self.catalogues: list[Catalogue] = []
        self._rows = self._filtered = self._kept = self._tags = 0
        self._first: Source | None = None  # that is no catalogue
        self._doubts: Doubts | None = None

    def doubts(self) -> list[Doubt]:
        return self._doubts.all() if self._doubts else []

    def events(self, report: Report) -> Iterator[pa.Table]:
        """Yield one table or more. Stop at a bad row, or at the end if rows were misread."""
        yield from self.tables(report=report)
        for doubt in sorted(self.doubts(), key=lambda one: one.certain):
            if doubt.certain:
                raise EdgewakeError(f"{self._name}: {doubt.text}")
            log.warning(doubt.text)
        if not self._kept:
            cause = f": the settings `filter` and `weights` skip all {self._filtered:,} rows"
            raise EdgewakeError(f"{self._name} holds no events{cause if self._filtered else ''}")
        if self._filtered:
            log.info("filtered", rows=self._filtered, kept=self._kept)

    def tables(
        self, judge: Judge | None = None, limit: int | None = None, report: Report = lambda *_: None
    ) -> Iterator[pa.Table]:
        """Map the first `limit` rows, or all. A `judge` is shown each, and none is refused."""
        for done, path in enumerate(self._files):
            with unpack_all(path, self._settings.encoding) as files:
                for file in files:
                    with naming(file.shown):
                        alone = len(self._files) == len(files) == 1
                        source = read_source(file, self._settings, alone)
                        for table in self._read(source, judge, limit):
                            report(done, len(self._files))
                            yield table
                    if self._rows == limit:
                        return
        report(len(self._files), len(self._files))

    def _read(self, source: Source, judge: Judge | None, limit: int | None) -> Iterator[pa.Table]:
        rows, kept, tags = self._rows, self._kept, self._tags
        if not source.timed:  # a row's number has no hour
            source.mapper.time_modes.clear()
        self._doubts = doubts = self._doubts or Doubts(source.mapper)
        for batch in source.batches():
            self.timed = (self._first or source).timed
            some = islice(batch.rows(), limit and limit - self._rows)
            table = None if judge else self._map_in_bulk(source, batch, doubts)
            if table := table or self._map(source, some, judge or _refuse_bad, doubts):
                doubts.see_events(table, source.timed)
                self._kept += len(table)
                self._tags += pc.sum(pc.equal(table["op"], "tag")).as_py()
                yield table
            if self._rows == limit:
                break
        if self._kept - kept == self._tags - tags > 0:
            self.catalogues.append(Catalogue(range(kept, self._kept), source.timed))
        elif self._rows > rows:
            self._first = first = self._first or source
            if source.timed != first.timed:
                timed, untimed = (source, first) if source.timed else (first, source)
                raise EdgewakeError(f"{timed.name} has times, and {untimed.name} has none")

    def _map_in_bulk(self, source: Source, batch: RowBatch, doubts: Doubts) -> pa.Table | None:
        if table := bulk_events(batch.content, source, self._rows):
            self._rows += len(table)
            doubts.see(next(RowBatch([0], batch.content[:1]).rows())[1])
        return table

    def _map(
        self, source: Source, rows: Iterable[tuple[int, object]], judge: Judge, doubts: Doubts
    ) -> pa.Table | None:
        events: list[Event] = []
        to_decoded = source.mapper.compile()
        for number, record in rows:
            outcome: Outcome
            if isinstance(record, BadRecord):
                record, outcome = None, record
            else:
                doubts.see(record)
                try:
                    if outcome := to_decoded(record, -1.0 if source.timed else float(self._rows)):
                        events += events_of(outcome)
                except BadRecord as verdict:
                    outcome = verdict
            self._rows, self._filtered = self._rows + 1, self._filtered + (outcome is None)
            judge(source, number, record, outcome)
        return to_table(events) if events else None


def _refuse_bad(source: Source, number: int, _record: object, outcome: Outcome) -> None:
    if isinstance(outcome, BadRecord):
        no_remedy = outcome.setting in ("input_format", "topic")
        remedy = "" if no_remedy else f" (see the setting `{outcome.setting}`)"
        raise EdgewakeError(f"{source.name}, {source.unit} {number}: {outcome.reason}{remedy}")
