"""An open file, whatever its format."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.mapping import Mapper

BATCH_ROWS = 65_536
BATCH_BYTES = 8 << 20


def rows_at_a_time(rows: int, size: int) -> int:
    """Say how many rows make a batch, if `rows` of them take `size` bytes."""
    return min(BATCH_BYTES * rows // (size + 1) + 1, BATCH_ROWS)


class FileProblem(Exception):
    """The file cannot be read safely. `line` is where, if one line is the cause."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line


class Batch(NamedTuple):
    """Some rows and their numbers: a table, or records with a BadRecord for each that is none."""

    numbers: Sequence[int]
    content: Any

    def rows(self) -> Iterator[tuple[int, object]]:
        records = self.content
        if isinstance(records, pa.Table):
            parts = records.to_batches(1_000)
            records = (one for part in parts for one in part.to_pylist(maps_as_pydicts="lossy"))
        try:
            yield from zip(self.numbers, records, strict=True)
        except (ValueError, OverflowError) as error:
            raise EdgewakeError(f"a file holds a value that cannot be read: {error}") from None


Batches = Callable[[], Iterator[Batch]]


class Source(NamedTuple):
    """Each call of `batches` reads the file from its start. `unit` is what the numbers count."""

    mapper: Mapper
    batches: Batches
    timed: bool
    unit: str = "line"
    name: str = ""

    def rows(self) -> Iterator[tuple[int, object]]:
        return (row for batch in self.batches() for row in batch.rows())
