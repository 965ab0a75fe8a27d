"""Reads JSON Lines, or an array of objects, with the parser and the limits of a topic's values.

Inferring a type for each column, as table readers do, would round 64-bit ids.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from edgewake.schemas.decoding import make_parser
from edgewake.schemas.errors import BadRecord
from edgewake.schemas.values import quote
from edgewake.worker.input.files.source import Batch, Batches, FileProblem
from edgewake.worker.input.files.unpacking import Unpacked

_NOT_LINES = re.compile(r"\s*(\[|\{([^\n]*[\[{,])?[ \t]*\n)")
_parse = make_parser("json")


def open_json(file: Unpacked, head: str) -> tuple[Batches, str]:
    """Return the batches, and what their numbers count."""
    if not _NOT_LINES.match(head):
        return lambda: (Batch(at, _parsed(lines)) for at, lines in file.filled(("#", "//"))), "line"
    plain = file.keep(text.encode() for text in file.text())
    form = "array" if head.lstrip().startswith("[") else "unstructured"
    return lambda: _objects(plain, form), "record"


def _objects(path: Path, form: str) -> Iterator[Batch]:
    import duckdb  # slow to import, and few files need it

    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        try:
            database.execute("FROM read_json_objects(?, format = ?)", [str(path), form])
            first = 1
            while rows := database.fetchmany(2_048):
                yield Batch(range(first, first + len(rows)), _parsed(row[0] for row in rows))
                first += len(rows)
        except duckdb.Error as error:
            cause = re.sub(r'^[^:]*: | (in|of) file "[^"]*"', "", str(error).splitlines()[0])
            raise FileProblem(f"it is not JSON Lines, nor an array of objects: {cause}") from None


def _parsed(texts: Iterable[str | None]) -> Iterator[object]:
    for text in texts:
        try:
            yield _parse(value := (text or "null").encode())
        except BadRecord as verdict:
            at = re.search(r"\(byte (\d+)\)$", verdict.reason)
            there = f" at {quote(value[int(at[1]) :][:20].decode(errors='replace'))}" if at else ""
            yield BadRecord(verdict.reason + there, verdict.setting)
