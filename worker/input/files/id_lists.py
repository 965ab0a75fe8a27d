"""Reads a file of ids, one to a line."""

import csv
import re
from contextlib import ExitStack
from pathlib import Path

from edgewake.schemas.errors import EdgewakeError
from edgewake.worker.input.files.paths import name_of
from edgewake.worker.input.files.source import FileProblem
from edgewake.worker.input.files.unpacking import Unpacked

_ONE_CELL = re.compile(r'"([^"]|"")+"|[^",;\t\0]+')


def read_ids(path: Path, encoding: str) -> list[str]:
    """Take each line as one cell of CSV. Raises EdgewakeError for a line that may hold several."""
    ids = []
    try:
        with ExitStack() as stack:
            for numbers, lines in Unpacked(path, encoding, stack).filled():
                for number, line in zip(numbers, map(str.strip, lines), strict=True):
                    if len(line) > csv.field_size_limit() or not _ONE_CELL.fullmatch(line):
                        remedy = 'give one id to a line, in "quotes" if it has , ; or a tab'
                        raise FileProblem(remedy, number)
                    ids += next(csv.reader([line]))
    except FileProblem as problem:
        where = f", line {problem.line}" if problem.line else ""
        raise EdgewakeError(f"{name_of(path)}{where}: {problem}") from None
    return ids
