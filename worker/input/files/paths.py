"""Finds the files that paths, folders and patterns name."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from edgewake.schemas.errors import EdgewakeError

STDIN = Path("-")


def find_files(paths: Iterable[Path]) -> list[Path]:
    """List each file once, in the order given and then by name. Raises EdgewakeError."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if path.is_dir():
            files = _data_files(path.iterdir())
        elif path == STDIN or path.exists():
            files = [path]
        else:
            files = _data_files(map(Path, glob.glob(str(path), recursive=True)))
        if not files:
            raise EdgewakeError(f"{path}: there is no such file, or no file of data there")
        for file in files:
            found.setdefault(file.resolve(), file)
    return [file for file in found.values() if file.name != "_SUCCESS" or len(found) == 1]


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def partition_values(file: Path) -> dict[str, str | int | None]:
    """Return the columns that Spark and Hive move into folders' names, such as `type=click`."""
    pairs = (part.split("=", 1) for part in file.absolute().parent.parts if "=" in part)
    return {unquote(name): _typed(unquote(value)) for name, value in pairs}


def _data_files(paths: Iterable[Path]) -> list[Path]:
    """Go down folders. Leave out what is hidden or empty, and bookkeeping such as `_SUCCESS`."""
    files = []
    for path in sorted(paths, key=_by_number):
        if path.name == "_delta_log":
            raise EdgewakeError(f"{path.parent} is a Delta table, with deleted rows; export it")
        if path.name.startswith(("_", ".")):
            continue
        if path.is_dir():
            files += _data_files(path.iterdir())
        elif path.stat().st_size:
            files.append(path)
    return files


def _by_number(path: Path) -> list[str | int]:
    """Put part-2 before part-10."""
    return [int(one) if i % 2 else one for i, one in enumerate(re.split(r"(\d+)", str(path)))]


def _typed(value: str) -> str | int | None:
    if re.fullmatch(r"0|[1-9][0-9]{0,17}", value):
        return int(value)
    return None if value == "__HIVE_DEFAULT_PARTITION__" else value
