"""The events of many files in time order. DuckDB sorts them, as they may be larger than memory."""

import glob
import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import structlog

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import Event
from edgewake.schemas.settings import Settings
from edgewake.worker.consume.event_filter import IN_FILE, UNTIMED
from edgewake.worker.tools.files.event_tables import to_events
from edgewake.worker.tools.files.scan import Catalogue, Scan
from edgewake.worker.tools.files.source import rows_at_a_time
from edgewake.worker.tools.files.ties import SMALL_TIE, order_ties
from edgewake.worker.tools.terminal import show_progress

log = structlog.get_logger()

BATCH_EVENTS = 10_000
SORT_BYTES = 400_000_000  # DuckDB spills the rest to the disk
SORT_ROWS = 500_000  # it fails without room for about so many rows, which long documents need


class Sorter:
    """A database in `folder`, for `rows` events of `size` bytes. Its errors become EdgewakeError.

    A view to sort has an event's columns, and these:

        position             its order in its `source`
        source               -1 for the files, or a partition of the topic
        partition, "offset"  where it is on the topic, as `EventFilter` takes them
        catalogue            whether it is a tag that may be learned first
    """

    def __init__(self, folder: Path, rows: int, size: int) -> None:
        import duckdb  # slow to import, and a history that is in order does not need it

        self._folder, self._error = folder, duckdb.Error
        self._group_rows = rows_at_a_time(rows, size)
        memory = max(SORT_BYTES, SORT_ROWS * size // max(rows, 1))
        config: dict[str, Any] = {"memory_limit": f"{memory}B", "threads": 2}
        self._db = duckdb.connect(config=config | {"temp_directory": str(folder / "runs")})
        self._db.execute("SET enable_progress_bar = false")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._db.close()
        if isinstance(error, self._error):
            cause = str(error).splitlines()[0]
            raise EdgewakeError(f"cannot sort the events in {self._folder}: {cause}") from None

    def query(self, sql: str, *parameters: object) -> list[Any]:
        return self._db.execute(sql, parameters).fetchall()

    def add_table(self, name: str, file: Path) -> None:
        self._db.read_parquet(glob.escape(str(file)), hive_partitioning=False).create_view(name)

    def add_files(self, history: "FileHistory") -> int:
        """Make the view `files`, and count the events in it that were shuffled.

        A catalogue with no times counts as the latest word on its dst.
        """
        self.add_table("stored", history.file)
        catalogues, timed = history.catalogues, history.timed
        dateless = _among(one.positions for one in catalogues if one.timed != timed)
        untimed = dateless if timed else "true"
        [[last_ts]] = self.query(f"SELECT max(ts) FROM stored WHERE NOT {dateless}")
        self.query(f"""
            CREATE VIEW dated AS SELECT * REPLACE (if({dateless}, {double(last_ts)}, ts) AS ts),
                {IN_FILE} AS source, {IN_FILE} AS partition,
                if({untimed}, {UNTIMED}, 0)::BIGINT AS "offset",
                {_among(one.positions for one in catalogues)} AS catalogue
            FROM stored""")
        if not history.has_ties:
            self.query("CREATE VIEW files AS FROM dated")
            return 0
        shuffled = order_ties(self.query, "dated", self.ids("stored"), timed, history.settings.seed)
        self.query(f"""
            CREATE VIEW files AS SELECT d.* REPLACE (
                coalesce({history.total} + turn, d.position) AS position, coalesce(step, ts) AS ts)
            FROM dated d LEFT JOIN turns USING (position)""")
        return shuffled

    def ids(self, view: str) -> list[str]:
        """Name the columns of ids, in quotes."""
        return [f'"{name}"' for name, *_ in self.query(f"DESCRIBE {view}") if name.isdecimal()]

    def sort(self, view: str, repeat_catalogue: bool = False) -> Path:
        """Write a view in time order, but for each dst's first tags if a catalogue has them.

        Those are dated like the first event, and come before it. With `repeat_catalogue` they also
        keep their own place, for the dst that have expired by then.
        """
        [[first_ts]] = self.query(f"SELECT min(ts) FROM {view} WHERE NOT catalogue")
        rows = f"SELECT *, false AS leads FROM {view}"
        if first_ts is not None and self.query(f"SELECT 1 FROM {view} WHERE catalogue LIMIT 1"):
            self.query(f"""
                CREATE TABLE leaders AS SELECT * FROM (
                    SELECT * FROM {view}
                    WHERE (op = 'tag' OR tags <> '')
                        AND "1" IN (SELECT "1" FROM {view} WHERE catalogue)
                    QUALIFY row_number() OVER (PARTITION BY "1" ORDER BY ts, source, position) = 1
                ) WHERE catalogue AND ts >= {double(first_ts)}""")
            rows += "" if repeat_catalogue else " ANTI JOIN leaders USING (source, position)"
            rows += f" UNION ALL SELECT * REPLACE ({double(first_ts)} AS ts), true FROM leaders"
        file = self._folder / "sorted.parquet"
        self._db.sql(f"""
            SELECT * EXCLUDE (source, catalogue, leads) FROM ({rows})
            ORDER BY ts, NOT leads, source, position""").write_parquet(
            str(file), row_group_size=self._group_rows
        )
        return file


@dataclass
class FileHistory:
    """If it is not `timed`, the events' times are the numbers of their rows, from 0.

    `fingerprint` is a hash of the events in the order of the files. It changes with their content
    and with the mapping, and not with their names, format or compression. `file` has their table,
    with `size` bytes, and then further columns from `position` on. `shuffled` counts the events
    that the sort has given a seeded order, and `warnings` say what looks wrong in them.
    """

    file: Path
    settings: Settings
    total: int = 0
    size: int = 0
    timed: bool = False
    first_ts: float = math.inf
    last_ts: float = 0.0
    in_order: bool = True
    has_ties: bool = False  # of more than SMALL_TIE events; or it may have, if it is not in order
    shuffled: int = 0
    warnings: Sequence[str] = ()
    fingerprint: str = ""
    catalogues: Sequence[Catalogue] = ()

    def write(self, scan: Scan, tables: Iterator[pa.Table]) -> None:
        """Fill the file with the tables of a scan, if there are any, and sum them up."""
        if (head := next(tables, None)) is None:
            return
        latest = np.empty(0)
        schema = head.schema.append(pa.field("position", pa.int64()))
        # Apart for each column's values and their sizes, so that the cut into tables is no matter.
        hashes = [(hashlib.sha256(), hashlib.sha256()) for _ in head.columns]
        with pq.ParquetWriter(self.file, schema, use_dictionary=["op", "weight", "tags"]) as writer:
            for table in chain([head], tables):
                ts, positions = table["ts"].to_numpy(), np.arange(len(table)) + self.total
                writer.write_table(table.append_column("position", [positions]))
                self.in_order &= bool((np.diff(ts, prepend=self.last_ts) >= 0).all())
                latest = np.append(latest[-SMALL_TIE:], ts)
                self.has_ties |= bool((latest[SMALL_TIE:] == latest[:-SMALL_TIE]).any())
                self.first_ts = min(self.first_ts, float(ts.min()))
                self.last_ts = max(self.last_ts, float(ts.max()))
                self.total, self.size = self.total + len(table), self.size + table.nbytes
                for (values, sizes), column in zip(hashes, table.columns, strict=True):
                    if column.type == pa.string():
                        whole = pa.ListArray.from_arrays([0, len(column)], column.combine_chunks())
                        values.update(pc.binary_join(whole, "")[0].as_buffer())
                        sizes.update(pc.binary_length(column).to_numpy().tobytes())
                    else:
                        values.update(column.to_numpy().tobytes())
        digests = b"".join(one.digest() for pair in hashes for one in pair)
        self.fingerprint = hashlib.sha256(digests).hexdigest()
        self.timed, self.catalogues = scan.timed, scan.catalogues
        self.has_ties |= not (self.timed and self.in_order)
        self.warnings = [doubt.text for doubt in scan.doubts()]

    def tables(self, skip: int = 0, size: int = BATCH_EVENTS) -> Iterator[pa.RecordBatch]:
        """Yield the rows after the first `skip`, at most `size` at a time."""
        with pq.ParquetFile(self.file, pre_buffer=False) as file:
            for group in range(file.num_row_groups):
                if skip < (count := file.metadata.row_group(group).num_rows):
                    yield from file.read_row_group(group, use_threads=False)[skip:].to_batches(size)
                skip = max(skip - count, 0)

    def events_of(self, table: pa.RecordBatch) -> list[Event]:
        return to_events(table.select(range(table.schema.names.index("position"))), self.settings)

    def batches(self, skip: int = 0, size: int = BATCH_EVENTS) -> Iterator[list[Event]]:
        return map(self.events_of, self.tables(skip, size))

    def first(self, count: int | None) -> list[Event]:
        """Return the first `count` events, or all."""
        return list(islice(chain.from_iterable(self.batches()), count))

    @contextmanager
    def sorter(self) -> Iterator[Sorter]:
        """Open a database whose view `files` has these events."""
        with Sorter(self.file.parent, self.total, self.size) as sorter:
            self.shuffled = sorter.add_files(self)
            if self.shuffled or not self.timed:
                log.info(describe_order(self.shuffled, self.timed))
            yield sorter

    def sorted_from(self, sorter: Sorter, view: str, repeat_catalogue: bool = False) -> Self:
        """Return the history that `Sorter.sort` makes of a view."""
        file = sorter.sort(view, repeat_catalogue)
        done = replace(self, file=file, in_order=True, has_ties=False, catalogues=())
        sorter.add_table("sorted", done.file)
        sql = "SELECT count(*), min(ts), max(ts) FROM sorted"
        [[done.total, done.first_ts, done.last_ts]] = sorter.query(sql)
        return done

    def sorted(self) -> Self:
        """Put the events in time order, with any catalogue first."""
        if self.in_order and not (self.catalogues or self.has_ties):
            return self
        with self.sorter() as sorter:
            done = self.sorted_from(sorter, "files")
        self.file.unlink()
        return done


@contextmanager
def read_history(
    paths: Sequence[Path], settings: Settings, sort: bool = True
) -> Iterator[FileHistory]:
    """Read, check and sort files, folders and patterns. Raises EdgewakeError at the first bad row.

    It blocks until all is read. Until it is left, it keeps a copy of the events in a temporary
    folder.
    """
    with TemporaryDirectory(prefix="edgewake-") as folder:
        scan = Scan(paths, settings)
        history = FileHistory(Path(folder) / "events.parquet", settings)
        with show_progress("reading files") as report:
            history.write(scan, scan.events(report))
        yield history.sorted() if sort else history


def describe_order(shuffled: int, timed: bool) -> str:
    if not shuffled:
        return "The events have no times, so the order of their rows counts."
    cause = (
        f"The times are coarse: {shuffled:,} events share theirs with {SMALL_TIE} others or more"
        if timed
        else f"The {shuffled:,} events have no times and are sorted by an id"
    )
    return f"{cause}, so they are taken in a seeded random order. Give finer times if you can."


def double(number: float) -> str:
    """Spell a float exactly. DuckDB would read plain digits as a decimal."""
    return f"'{number!r}'::DOUBLE"


def _among(ranges: Iterable[range]) -> str:
    joined: list[range] = []
    for one in ranges:
        follows = joined and joined[-1].stop == one.start
        joined.append(range(joined.pop().start, one.stop) if follows else one)
    tests = (f"position BETWEEN {one.start} AND {one.stop - 1}" for one in joined)
    return f"({' OR '.join(['false', *tests])})"
