"""The events of many files in time order, however many there are."""

import glob
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import Event, is_erasure
from edgewake.schemas.settings import Settings
from edgewake.worker.input.files.event_tables import to_events
from edgewake.worker.input.files.scan import Scan
from edgewake.worker.input.files.source import rows_at_a_time

BATCH_EVENTS = 10_000
SORT_BYTES = 400_000_000  # DuckDB spills the rest to the disk
SORT_ROWS = 500_000  # it fails without room for about so many rows, which long documents need


@dataclass(frozen=True)
class History:
    """If it is not `timed`, the events' times are the numbers of their rows, from 0.

    `fingerprint` is a hash of the events in the order of the files. It changes with their content
    and with the mapping, and not with their names, format or compression.
    """

    total: int
    timed: bool
    first_ts: float
    last_ts: float
    fingerprint: str
    _file: Path
    _settings: Settings

    def batches(self, skip: int = 0, size: int = BATCH_EVENTS) -> Iterator[list[Event]]:
        """Yield the events after the first `skip`, at most `size` at a time."""
        with pq.ParquetFile(self._file, pre_buffer=False) as file:
            names = file.schema_arrow.names[:-1]
            for group in range(file.num_row_groups):
                if skip < (count := file.metadata.row_group(group).num_rows):
                    table = file.read_row_group(group, names, use_threads=False).slice(skip)
                    yield from (to_events(one, self._settings) for one in table.to_batches(size))
                skip = max(skip - count, 0)

    def count(self, since: float | None, until: float | None) -> int:
        """Count the events from one time to before another."""
        if since is None and until is None:
            return self.total
        bounds = [-np.inf if since is None else since, np.inf if until is None else until]
        with pq.ParquetFile(self._file, pre_buffer=False) as file:
            parts = file.iter_batches(columns=["ts"], use_threads=False)
            places = [np.searchsorted(part["ts"].to_numpy(), bounds) for part in parts]
        return sum(max(int(end - first), 0) for first, end in places)

    def latest(self, most: int) -> list[Event]:
        """Return up to `most` of the events that share the last time, erasures aside."""
        found: list[Event] = []
        for end in range(self.total, 0, -BATCH_EVENTS):
            start = max(end - BATCH_EVENTS, 0)
            events = list(islice(chain.from_iterable(self.batches(start)), end - start))
            found += (event for event in reversed(events) if not is_erasure(event))
            if len(found) >= most:
                break
        return [event for event in found[:most] if event.ts == found[0].ts]

    def first(self, count: int | None) -> list[Event]:
        """Return the first `count` events, or all."""
        return list(islice(chain.from_iterable(self.batches()), count))


@contextmanager
def open_history(
    paths: Sequence[Path],
    settings: Settings,
    report: Callable[[int, int], object] = lambda done, total: None,
    scratch: Path | None = None,
) -> Iterator[History]:
    """Read, check and sort files, folders and patterns. Raises EdgewakeError at the first bad row.

    Equal times keep the order of the files and their rows. It blocks until all is read, and calls
    `report` with the files done and their count. Until it is left, it keeps a copy of the events
    in a temporary folder within `scratch`.
    """
    with TemporaryDirectory(prefix="edgewake-", dir=scratch) as folder:
        scan, file = Scan(paths, settings), Path(folder) / "events.parquet"
        tables = scan.events(report)
        head = next(tables)
        tally = _Tally(head.num_columns)
        schema = head.schema.append(pa.field("position", pa.int64()))
        with pq.ParquetWriter(file, schema, use_dictionary=["op", "weight", "tags"]) as writer:
            for table in chain([head], tables):
                positions = np.arange(tally.total, tally.total + len(table))
                tally.add(table)
                writer.write_table(table.append_column("position", [positions]))
        file = file if tally.in_order else _sort(file, tally.total, tally.size)
        span = tally.first_ts, tally.last_ts
        yield History(tally.total, scan.timed, *span, tally.fingerprint(), file, settings)


def read_events(path: Path, settings: Settings) -> list[Event]:
    """Return all the events of `open_history`."""
    with open_history([path], settings) as history:
        return history.first(None)


class _Tally:
    def __init__(self, columns: int) -> None:
        self.total, self.size, self.in_order = 0, 0, True
        self.first_ts, self.last_ts = float("inf"), 0.0
        # Apart for each column's values and their sizes, so that the cut into tables is no matter.
        self._hashes = [(hashlib.sha256(), hashlib.sha256()) for _ in range(columns)]

    def add(self, table: pa.Table) -> None:
        ts = table["ts"].to_numpy()
        self.in_order &= bool((np.diff(ts, prepend=self.last_ts) >= 0).all())
        self.first_ts = min(self.first_ts, float(ts.min()))
        self.last_ts = max(self.last_ts, float(ts.max()))
        self.total += len(table)
        self.size += table.nbytes
        for (values, sizes), column in zip(self._hashes, table.columns, strict=True):
            if column.type == pa.string():
                whole = pa.ListArray.from_arrays([0, len(column)], column.combine_chunks())
                values.update(pc.binary_join(whole, "")[0].as_buffer())
                sizes.update(pc.binary_length(column).to_numpy().tobytes())
            else:
                values.update(column.to_numpy().tobytes())

    def fingerprint(self) -> str:
        digests = (one.digest() for pair in self._hashes for one in pair)
        return hashlib.sha256(b"".join(digests)).hexdigest()


def _sort(file: Path, rows: int, size: int) -> Path:
    import duckdb  # slow to import, and a history that is in order does not need it

    ordered = file.with_name("sorted.parquet")
    memory, group_rows = max(SORT_BYTES, SORT_ROWS * size // rows), rows_at_a_time(rows, size)
    config: dict[str, Any] = {"memory_limit": f"{memory}B", "threads": 2}
    try:
        with duckdb.connect(config=config | {"temp_directory": str(file.parent / "runs")}) as db:
            db.execute("SET enable_progress_bar = false")
            events = db.read_parquet(glob.escape(str(file)), hive_partitioning=False)
            events.order("ts, position").write_parquet(str(ordered), row_group_size=group_rows)
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        raise EdgewakeError(f"cannot sort the events in {file.parent}: {cause}") from None
    file.unlink()
    return ordered
