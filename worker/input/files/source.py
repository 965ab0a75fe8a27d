"""An open file, whatever its format."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa

from edgewake.schemas.mapping import Mapper

Rows = Callable[[], Iterator[tuple[int, object]]]


class FileProblem(Exception):
    """The file cannot be read safely. `line` is where, if one line is the cause."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line


class Source(NamedTuple):
    """`rows` yields each row's number and its record, or a BadRecord if it does not parse.

    A file with columns also has a `table` of the same records.
    """

    mapper: Mapper
    rows: Rows
    timed: bool
    unit: str = "line"
    table: pa.Table | None = None
