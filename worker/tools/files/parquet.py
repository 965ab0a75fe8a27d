"""Reads Parquet in batches of bounded size, though a few bytes may stand for any amount."""

from collections.abc import Iterator
from copy import copy
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from edgewake.schemas.plain import EXACT_FLOAT32
from edgewake.worker.tools.files.source import (
    BLOCK_BYTES,
    RowBatch,
    Unpacked,
    keep,
    refusing_damage,
    rows_at_a_time,
    starts_with,
)

VALUE_BYTES = 8
DELTA_TEXT = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}  # cannot be read as a dictionary


class Parquet:
    """Text is read as a dictionary, so that it is measured before it is spelled out."""

    def __init__(self, file: Unpacked) -> None:
        path = file.path if starts_with(file.path, b"PAR1") else keep(file.data(), file.scratch)
        with refusing_damage():
            metadata = pq.read_metadata(path)
            self._groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
            self._leaves = dict(enumerate(metadata.schema))
            self._delta = {
                i
                for i in self._leaves
                if any(DELTA_TEXT.intersection(one.column(i).encodings) for one in self._groups)
            }
            self._file = pq.ParquetFile(
                path,
                read_dictionary=list(self._leaves.keys() - self._delta),
                buffer_size=BLOCK_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
            )
        self.schema, self._allowance = self._file.schema_arrow, file.allowance

    def read(self, columns: dict[str, int]) -> Iterator[RowBatch]:
        """Yield the columns at the given positions, under new names."""
        names, first = {field: self.schema.names[i] for field, i in columns.items()}, 1
        with refusing_damage():
            for stored in self._batches(sorted(set(names.values()))):
                table = {one: _spelled_out(stored[name]) for one, name in names.items()}
                yield RowBatch(range(first, first + len(stored)), pa.table(table))
                first += len(stored)

    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        pages, values = copy(self._allowance), copy(self._allowance)
        starts = tuple(f"{name}." for name in names)
        leaves = {i: one for i, one in self._leaves.items() if f"{one.path}.".startswith(starts)}
        for number, group in enumerate(self._groups):
            size, count = 0, group.num_rows + 1
            for i, leaf in leaves.items():
                chunk = group.column(i)
                stored = chunk.total_uncompressed_size
                least = chunk.num_values * max(leaf.length, VALUE_BYTES)
                pages.spend(stored + least * (leaf.max_repetition_level > 0))
                size += max(least, stored)
                if i in self._delta or leaf.logical_type.type == "JSON":
                    # It comes spelled out, and each of its values may be as long as all its pages.
                    count = min(count, 8 * self._allowance.left // (stored + 1) + 1)
            count = min(count, rows_at_a_time(group.num_rows, size))
            for batch in self._file.iter_batches(count, [number], names, use_threads=False):
                step = rows_at_a_time(len(batch), sum(map(_full_size, batch.columns)))
                for part in (batch.slice(start, step) for start in range(0, len(batch), step)):
                    values.spend(sum(map(_full_size, part.columns)))
                    yield part


def _full_size(array: Any) -> int:
    if isinstance(array, pa.DictionaryArray):
        sizes = pc.binary_length(array.dictionary).take(array.indices)
        return int(array.indices.nbytes + pc.sum(sizes, min_count=0).as_py())
    if isinstance(array, pa.StructArray):
        return sum(map(_full_size, array.flatten()))
    if hasattr(array, "offsets"):  # a list or a map, whose `values` ignore a slice
        return _full_size(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()])
    return _full_size(array.flatten()) if hasattr(array, "values") else int(array.nbytes)


def _spelled_out(column: pa.Array) -> pa.Array:
    if column.type != pa.float32() or (pc.max(pc.abs(column)).as_py() or 0) >= EXACT_FLOAT32:
        return column.cast(_plain(column.type), safe=False)
    return column.cast(pa.string()).cast(pa.float64())  # 4.1, and not 4.0999999


def _plain(kind: pa.DataType) -> pa.DataType:
    """Unpack categories, and cut times to the microseconds that Python's datetime holds."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain(kind.key_type), _plain(kind.item_type))
    if hasattr(kind, "value_type"):
        return pa.large_list(_plain(kind.value_type))
    return pa.timestamp("us") if pa.types.is_timestamp(kind) else kind
