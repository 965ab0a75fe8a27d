"""Finds the files of data in folders and patterns, and the columns that their folders name."""

import glob
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from edgewake.schemas.errors import EdgewakeError

STDIN = Path("-")
TABLE_MARKS = {
    "a Delta": "_delta_log",
    "a Hudi": ".hoodie",
    "an Iceberg": "metadata/*.metadata.json*",
}
UNFINISHED = "_temporary"  # where Spark and Hadoop leave the output of attempts, also failed ones


def find_files(paths: Iterable[Path]) -> list[Path]:
    """List each file once, in the order given and then by name. Raises EdgewakeError."""
    found: dict[Path, Path] = {}
    refuse_table = cache(_refuse_table)
    for path in map(Path, paths):
        if path == STDIN or (path.exists() and not path.is_dir()):
            files = [path]
        else:
            matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))
            files = _data_files(matches, path.parts)
        if not files:
            raise EdgewakeError(f"{path}: there is no such file, or no file of data there")
        for file in files:
            for folder in (*file.resolve().parents, *file.absolute().parents) * (file != STDIN):
                refuse_table(folder)
            found.setdefault(file.resolve(), file)
    # A shell expands a pattern to these too.
    kept = [found[one] for one in found if UNFINISHED not in one.parts and one.name != "_SUCCESS"]
    if not kept:
        raise EdgewakeError(f"{path}: `_SUCCESS` and `{UNFINISHED}` hold no finished data")
    return kept


def _refuse_table(folder: Path) -> None:
    for kind, mark in TABLE_MARKS.items():
        if next(glob.iglob(mark, root_dir=folder), None):
            raise EdgewakeError(
                f"{folder} is {kind} table, whose files keep deleted and replaced rows; "
                "export its current rows to another folder"
            )


def _data_files(paths: Iterable[Path], named: tuple[str, ...]) -> list[Path]:
    """Go down folders. Leave out what is empty, or begins with `_` or `.` and was not `named`."""
    files = []
    for path in sorted(paths, key=_by_number):
        if any(part.startswith(("_", ".")) and part not in named for part in path.parts):
            continue
        if path.is_dir():
            files += _data_files(path.iterdir(), named)
        elif path.stat().st_size:
            files.append(path)
    return files


def _by_number(path: Path) -> list[str | int]:
    """Put part-2 before part-10."""
    return [int(one) if i % 2 else one for i, one in enumerate(re.split(r"(\d+)", str(path)))]


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def partition_values(file: Path) -> dict[str, Any]:
    """Return the columns that Spark and Hive move into folders' names, such as `type=click`."""
    pairs = (part.split("=", 1) for part in file.absolute().parent.parts if "=" in part)
    return {unquote(name): _typed(unquote(value)) for name, value in pairs}


def _typed(value: str) -> str | int | None:
    if re.fullmatch(r"0|[1-9][0-9]{0,17}", value):
        return int(value)
    return None if value == "__HIVE_DEFAULT_PARTITION__" else value
