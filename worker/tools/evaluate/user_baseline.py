"""A user's file as a baseline, with an account of how well its ids match those of the events.

It holds vectors, in the forms that `edgewake export` writes, or else recommendations: a table of
src, dst, and rank or score.
"""

import bisect
import math
import zipfile
import zlib
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.mapping import not_an_object
from edgewake.schemas.settings import Settings
from edgewake.schemas.unpacking import Allowance
from edgewake.schemas.values import quote, to_id, to_seconds
from edgewake.worker.tools.evaluate.baselines import Scored
from edgewake.worker.tools.evaluate.figures import FileSummary, IdMatch
from edgewake.worker.tools.evaluate.timeline import Query, Timeline
from edgewake.worker.tools.files.formats import open_source
from edgewake.worker.tools.files.parquet import Parquet
from edgewake.worker.tools.files.source import Source, naming, unpack

EXAMPLES = 3
ROLES = ("src", "dst")
ARRAYS = [f"{role}_{part}" for role in ROLES for part in ("ids", "vectors")]
COLUMNS = ["role", "id", "vector"]
SIGNS = {"rank": -1, "score": 1}  # the lowest rank comes first, and the highest score
NEEDED = "recommendations need the columns src, dst, rank or score, and maybe ts (as 2024-12-31)"

Lists = dict[str, dict[float, dict[str, float]]]  # scores by src, starting time and dst


class UserBaseline:
    """Vectors or recommendations. Raises EdgewakeError if the file is bad, or fits no event."""

    def __init__(self, path: Path, timeline: Timeline, settings: Settings, timed: bool) -> None:
        self._file = file = (
            UserVectors(path, timeline)
            if holds_vectors(path)
            else UserRecommendations(path, timeline, settings)
        )
        if file.timed and not timed:
            raise EdgewakeError(f"{path} has times and the events have none; drop its column ts")

        def match(role: str, in_events: list[str]) -> IdMatch:
            ids, known = file.ids[role], set(in_events)
            unmatched = [name for name in ids if name not in known]
            if len(unmatched) == len(ids):
                raise EdgewakeError(
                    f"{path}: none of its {role} ids is in the events; it has ids such as "
                    f"{quote(ids[0])}, and the events such as {quote(in_events[0])}"
                )
            return IdMatch(len(ids), len(unmatched), unmatched[:EXAMPLES])

        src, dst = match("src", timeline.src_nodes.ids), match("dst", timeline.dst_nodes.ids)
        name = click.format_filename(path.name)
        self.summary = FileSummary(name, file.kind, file.timed, src, dst)

    def recommend(self, query: Query) -> Scored | None:
        scored = self._file.recommend(query)
        self.summary.answered += scored is not None
        return scored


class UserVectors:
    """Scores a pair by the dot product of its vectors. Raises EdgewakeError for a bad file."""

    kind = "vectors"
    timed = False

    def __init__(self, path: Path, timeline: Timeline) -> None:
        read = _read_npz if path.suffix.lower() == ".npz" else _read_parquet
        try:
            arrays = read(path)
            (self._rows, self._src), (dst_rows, dst) = (_check(arrays, role) for role in ROLES)
        except (pa.ArrowException, zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise EdgewakeError(f"{path} is damaged, or not what its name says: {error}") from None
        except ValueError as error:
            raise EdgewakeError(f"{path}: {error}") from None
        if (width := self._src.shape[1]) != dst.shape[1]:
            raise EdgewakeError(f"{path}: src vectors have {width} numbers, and dst {dst.shape[1]}")
        self.ids = {"src": list(self._rows), "dst": list(dst_rows)}
        self._src_ids = timeline.src_nodes.ids
        rows = np.array([dst_rows.get(name, -1) for name in timeline.dst_nodes.ids])
        self._dst = np.flatnonzero(rows >= 0)
        self._catalogue = dst[rows[self._dst]].astype(np.float64)

    def recommend(self, query: Query) -> Scored | None:
        row = self._rows.get(self._src_ids[query.src])
        return None if row is None else Scored(self._dst, self._catalogue @ self._src[row])


def holds_vectors(path: Path) -> bool:
    """Tell a file of vectors from a table of recommendations."""
    if path.suffix.lower() != ".parquet":
        return path.suffix.lower() == ".npz"
    try:
        return not {"role", "vector"}.isdisjoint(pq.read_schema(path).names)
    except pa.ArrowException:
        return False  # the reader of tables names the damage


def _read_npz(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        _require(ARRAYS, archive.files, "array")
        with naming(path), zipfile.ZipFile(path) as listed:
            Allowance(path.stat().st_size).spend(sum(one.file_size for one in listed.infolist()))
        try:
            return {name: archive[name] for name in ARRAYS}
        except ValueError as error:
            raise ValueError(f"{error}; save ids with dtype=str, and vectors as floats") from None


def _read_parquet(path: Path) -> dict[str, Any]:
    _require(COLUMNS, (schema := pq.read_schema(path)).names, "column")
    with unpack(path, "utf-8") as file:
        batches = Parquet(file).read({name: schema.names.index(name) for name in COLUMNS})
        table = pa.concat_tables([batch.content for batch in batches] or [schema.empty_table()])
    roles = table["role"].cast(pa.string())
    for role in roles.unique().to_pylist():
        if role not in ROLES:
            raise ValueError(f"a role is {quote(role)}, and must be src or dst")
    if not hasattr(table["vector"].type, "value_type"):
        raise ValueError(f"the column 'vector' holds {table['vector'].type}, not lists of numbers")
    arrays = {}
    for role in ROLES:
        part = table.filter(pc.equal(roles, role))
        widths = pc.list_value_length(part["vector"]).fill_null(0).unique().to_pylist()
        if len(widths) > 1:
            raise ValueError(f"one {role} vector has {widths[0]} numbers, and another {widths[1]}")
        numbers = pc.list_flatten(part["vector"]).to_numpy()
        arrays[f"{role}_ids"] = part["id"].to_pylist()
        arrays[f"{role}_vectors"] = numbers.reshape(len(part), sum(widths))
    return arrays


def _require(needed: list[str], present: list[str], what: str) -> None:
    for name in needed:
        if name not in present:
            raise ValueError(f"no {what} is named {name}; vectors need {', '.join(needed)}")


def _check(arrays: dict[str, Any], role: str) -> tuple[dict[str, int], NDArray[np.float32]]:
    """Return the row of each id, and the vectors."""
    given, matrix = np.asarray(arrays[f"{role}_ids"], object), np.asarray(arrays[f"{role}_vectors"])
    if not given.size:
        raise ValueError(f"it holds no {role} vectors")
    if given.ndim != 1 or matrix.ndim != 2 or len(matrix) != len(given) or not matrix.size:
        shapes = f"the ids have the shape {given.shape}, and the vectors {matrix.shape}"
        raise ValueError(f"each {role} id needs one row of numbers, but {shapes}")
    if matrix.dtype.kind not in "fiu":
        raise ValueError(f"the {role} vectors hold {matrix.dtype}, not numbers")
    try:
        ids = [to_id(value, role, "") for value in given]
    except BadRecord as error:
        raise ValueError(error.reason) from None
    name, count = Counter(ids).most_common(1)[0]
    if count > 1:
        raise ValueError(f"the {role} {quote(name)} has {count} vectors; keep one")
    with np.errstate(over="ignore"):
        matrix = matrix.astype(np.float32)
    if not (finite := np.isfinite(matrix).all(axis=1)).all():
        raise ValueError(f"the vector of the {role} {quote(ids[finite.argmin()])} is not finite")
    return {name: row for row, name in enumerate(ids)}, matrix


class UserRecommendations:
    """The rows with one src and time are a list, which holds from then until the src's next.

    Raises EdgewakeError for a bad file.
    """

    kind = "recommendations"

    def __init__(self, path: Path, timeline: Timeline, settings: Settings) -> None:
        with ExitStack() as stack:
            source, column = _open(path, settings, stack)
            self.timed = source.timed
            self._lists = _read_lists(path, source, column)
        self._starts = {src: sorted(lists) for src, lists in self._lists.items()}
        listed = (dst for lists in self._lists.values() for one in lists.values() for dst in one)
        self.ids = {"src": list(self._lists), "dst": list(dict.fromkeys(listed))}
        self._timeline = timeline
        self._numbers: dict[str, list[int]] = defaultdict(list)  # several, after an erasure
        for number, name in enumerate(timeline.dst_nodes.ids):
            self._numbers[name].append(number)

    def recommend(self, query: Query) -> Scored | None:
        event = self._timeline.events[query.at]
        starts = self._starts.get(event.src, [])
        if not (begun := bisect.bisect_right(starts, event.ts)):
            return None
        listed = self._lists[event.src][starts[begun - 1]]
        scores = {n: score for dst, score in listed.items() for n in self._numbers.get(dst, ())}
        # Only the order counts, and scores of very different sizes would be rounded together.
        order = np.unique(list(scores.values()), return_inverse=True)[1]
        return Scored(np.array(list(scores), np.intp), order.astype(np.float64))


def _open(path: Path, settings: Settings, stack: ExitStack) -> tuple[Source, str]:
    """Open the table as a file of events whose weight is the rank, or else the score.

    That reader's remedies name settings, which apply to the events alone, so they are replaced.
    """
    for column in SIGNS:
        plain = Settings.model_construct(
            weight_field=column, op_field="", ts_unit=settings.ts_unit, encoding=settings.encoding
        )
        try:
            source = stack.enter_context(open_source(path, plain))
        except EdgewakeError as error:
            if "`weight_field`" in str(error):
                continue
            if "_field`" in str(error):
                raise EdgewakeError(f"{str(error).rpartition('; ')[0]}; {NEEDED}") from None
            raise
        rows = (record for _, record in source.rows())
        if any(not isinstance(row, dict) or row.get(column) is not None for row in rows):
            return source, column
    raise EdgewakeError(f"{path} has no row with a rank or a score; {NEEDED}")


def _read_lists(path: Path, source: Source, column: str) -> Lists:
    lists: Lists = {}
    for number, record in source.rows():
        try:
            if not isinstance(record, dict):
                raise record if isinstance(record, BadRecord) else not_an_object(record)
            src, dst = (to_id(record.get(role), role, "") for role in ("src", "dst"))
            start = to_seconds(record.get("ts"), source.mapper.ts_unit, -1) if source.timed else 0
            listed = lists.setdefault(src, {}).setdefault(start, {})
            if dst in listed:
                remedy = "keep one, or give each list its time in a column ts"
                raise BadRecord(f"{quote(dst)} is listed twice for {quote(src)}; {remedy}", "")
            listed[dst] = SIGNS[column] * _to_number(record.get(column), column)
        except BadRecord as error:
            raise EdgewakeError(f"{path}, {source.unit} {number}: {error.reason}") from None
    if not lists:
        raise EdgewakeError(f"{path} holds no recommendations")
    return lists


def _to_number(value: Any, column: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise BadRecord(f"the {column} is not a finite number such as 12.5: {quote(value)}", "")
    return number
