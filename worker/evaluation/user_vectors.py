"""Reads a user's own vectors, in the forms that `edgewake export` writes, as a baseline."""

import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.values import quote, to_id
from edgewake.worker.evaluation.baselines import Scored
from edgewake.worker.evaluation.timeline import Query, Timeline

ROLES = ("src", "dst")
ARRAYS = [f"{role}_{part}" for role in ROLES for part in ("ids", "vectors")]
COLUMNS = ["role", "id", "vector"]


class _Vectors(NamedTuple):
    rows: dict[str, int]  # by id
    matrix: NDArray[np.float32]


class UserVectors:
    """Scores a pair by the dot product of its vectors. Raises EdgewakeError for a bad file."""

    kind = "vectors"
    timed = False

    def __init__(self, path: Path, timeline: Timeline) -> None:
        read = _read_npz if path.suffix.lower() == ".npz" else _read_parquet
        try:
            arrays = read(path)
            self._src, dst = (_check(arrays, role) for role in ROLES)
        except (pa.ArrowException, zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise EdgewakeError(f"{path} is damaged, or not what its name says: {error}") from None
        except ValueError as error:
            raise EdgewakeError(f"{path}: {error}") from None
        widths = self._src.matrix.shape[1], dst.matrix.shape[1]
        if widths[0] != widths[1]:
            raise EdgewakeError(
                f"{path}: src vectors have {widths[0]} numbers, and dst {widths[1]}"
            )
        self.ids = {"src": list(self._src.rows), "dst": list(dst.rows)}
        self._src_ids = timeline.src_nodes.ids
        rows = np.array([dst.rows.get(name, -1) for name in timeline.dst_nodes.ids])
        self._dst = np.flatnonzero(rows >= 0)
        self._catalogue = dst.matrix[rows[self._dst]].astype(np.float64)

    def recommend(self, query: Query) -> Scored | None:
        row = self._src.rows.get(self._src_ids[query.src])
        return None if row is None else Scored(self._dst, self._catalogue @ self._src.matrix[row])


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
        try:
            return {name: archive[name] for name in ARRAYS}
        except ValueError as error:
            raise ValueError(f"{error}; save ids with dtype=str, and vectors as floats") from None


def _read_parquet(path: Path) -> dict[str, Any]:
    _require(COLUMNS, pq.read_schema(path).names, "column")
    table = pq.read_table(path, columns=COLUMNS)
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


def _check(arrays: dict[str, Any], role: str) -> _Vectors:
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
    return _Vectors({name: row for row, name in enumerate(ids)}, matrix)
