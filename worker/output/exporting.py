"""Writes the published vectors to a file."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.worker.output.published import read_published
from edgewake.worker.output.similarity import similarity_tables
from edgewake.worker.output.vector_index import Table


def export_vectors(settings: Settings, file: Path) -> dict[str, Table]:
    """Write a .npz or .parquet file, and return what it holds.

    Blocks while it reads the whole output topic. Raises EdgewakeError or OSError.
    """
    write = {".npz": _write_npz, ".parquet": _write_parquet}.get(file.suffix.lower())
    if write is None:
        raise EdgewakeError(f"{file} must end in .npz or .parquet")
    if not file.parent.is_dir():
        raise EdgewakeError(f"the folder {file.parent} does not exist")
    tables = read_published(settings)
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:  # a failure spares an older file
        draft = Path(folder) / f"draft{file.suffix.lower()}"
        write(draft, tables)
        draft.replace(file)
    return tables


def _write_npz(file: Path, tables: dict[str, Table]) -> None:
    arrays: dict[str, Any] = {}
    for role, (ids, rows, ts) in tables.items():
        if any(node.endswith("\0") for node in ids):
            raise EdgewakeError(f"a {role} id ends in a NUL, which numpy would drop; use .parquet")
        arrays |= {f"{role}_ids": np.array(ids), f"{role}_vectors": rows, f"{role}_ts": ts}
    for role, table in similarity_tables(tables).items():
        arrays[f"{role}_similarity"] = table.rows
    np.savez(file, **arrays)


def _write_parquet(file: Path, tables: dict[str, Table]) -> None:
    similarity = similarity_tables(tables)
    parts = [
        pa.table(
            {
                "role": pa.repeat(role, len(ids)),
                "id": ids,
                "vector": _as_lists(rows),
                "ts": ts,
                "similarity": _as_lists(similarity[role].rows),
            }
        )
        for role, (ids, rows, ts) in tables.items()
    ]
    pq.write_table(pa.concat_tables(parts), file)


def _as_lists(rows: NDArray[np.float32]) -> Any:
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
