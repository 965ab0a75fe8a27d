"""Reads a file's bytes, lines and rows, whatever its compression and encoding."""

import io
import os
import sys
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import IO, Any, NamedTuple

import pyarrow as pa
import webencodings
from xopen import xopen

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.mapping import Mapper
from edgewake.schemas.plain import from_float32, plain
from edgewake.schemas.unpacking import Allowance, UnpacksTooFar
from edgewake.worker.tools.files.paths import STDIN, find_files, name_of

BATCH_ROWS = 65_536
BATCH_BYTES = 8 << 20
BLOCK_BYTES = 1 << 20
MAX_LINE_CHARACTERS = 16 << 20
WORKBOOK_PARTS = ("xl/", "content.xml", "Index/Document.iwa")  # of Excel, LibreOffice and Numbers


def rows_at_a_time(rows: int, size: int) -> int:
    """Say how many rows make a batch, if `rows` of them take `size` bytes."""
    return min(BATCH_BYTES * rows // (size + 1) + 1, BATCH_ROWS)


class FileProblem(Exception):
    """The file cannot be read safely. `line` is where, if one line is the cause."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line


class RowBatch(NamedTuple):
    """Some rows and their numbers: a table, or records with a BadRecord for each that is none."""

    numbers: Sequence[int]
    content: Any

    def rows(self) -> Iterator[tuple[int, object]]:
        records = table = self.content
        if isinstance(table, pa.Table):
            parts = table.to_batches(1_000)
            records = (one for part in parts for one in _records(part))
            if not set(table.schema.types) <= {pa.string(), pa.int64(), pa.int32()}:
                records = map(plain, records)
        return zip(self.numbers, records, strict=True)


def _records(part: pa.RecordBatch) -> Any:
    """Go value by value only where Arrow's own conversion would fail, or hide a 32-bit float."""
    with suppress(ValueError, OverflowError):
        if not any(map(_has_float32, part.schema.types)):
            return part.to_pylist(maps_as_pydicts="lossy")
    return map(_value, part.to_struct_array())


def _has_float32(kind: pa.DataType) -> bool:
    inner = (kind.field(i).type for i in range(kind.num_fields))
    return kind == pa.float32() or any(map(_has_float32, inner))


def _value(scalar: Any) -> object:
    """An odd time, such as the largest long for "never", stays raw: perhaps nobody reads it."""
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.StructScalar):
        return {name: _value(one) for name, one in scalar.items()}
    if isinstance(scalar, pa.MapScalar):
        return {_value(pair[0]): _value(pair[1]) for pair in scalar.values}
    if isinstance(scalar, pa.ListScalar):
        return list(map(_value, scalar.values))
    try:
        return from_float32(scalar.as_py()) if scalar.type == pa.float32() else scalar.as_py()
    except (ValueError, OverflowError) as error:
        if pa.types.is_temporal(scalar.type):
            return scalar.value
        raise FileProblem(f"it holds a value that cannot be read: {error}") from None


class Source(NamedTuple):
    """Each call of `batches` reads the file from its start. `unit` is what the numbers count."""

    mapper: Mapper
    batches: Callable[[], Iterator[RowBatch]]
    timed: bool
    unit: str = "line"
    name: str = ""

    def rows(self) -> Iterator[tuple[int, object]]:
        return (row for batch in self.batches() for row in batch.rows())


@dataclass
class Unpacked:
    """A file at `path` that can be read many times. The user knows it as `shown`."""

    path: Path
    shown: Path
    encoding: str
    allowance: Allowance
    scratch: Path
    _counted: int = 0

    def data(self) -> Iterator[bytes]:
        size, self._counted = 0, self._counted or self.path.stat().st_size
        # A file that has no name is judged by its content.
        with (
            refusing_damage(),
            open(os.open(self.path, os.O_RDONLY), "rb") as raw,
            xopen(raw, "rb", threads=0) as stream,
        ):
            for block in _blocks(stream):
                if (size := size + len(block)) > self._counted:
                    self.allowance.spend(size - self._counted)
                    self._counted = size
                yield block

    def lines(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the lines in blocks, each with the number of its first."""
        endings, first, rest = io.IncrementalNewlineDecoder(None, translate=True), 1, ""
        for text in self.text():
            whole = f"\n{rest}{endings.decode(text)}"
            _, *lines, rest = whole.replace("\n\ufeff", "\n").split("\n")  # as in joined files
            if len(rest) > MAX_LINE_CHARACTERS:
                raise FileProblem(f"the line is over {MAX_LINE_CHARACTERS >> 20} MiB", first)
            yield first, lines
            first += len(lines)
        yield first, [rest] if rest else []

    def text(self) -> Iterator[str]:
        line = 1
        try:
            for text in webencodings.iter_decode(self.data(), self.encoding, "strict")[0]:
                yield text
                line += text.count("\n")
        except UnicodeDecodeError as error:
            remedy = "save it as UTF-8, or give its `encoding`, such as windows-1252"
            line += error.object.count(b"\n", 0, error.start)
            raise FileProblem(f"the text is not {self.encoding.upper()}; {remedy}", line) from None

    def filled(self, comments: tuple[str, ...] = ()) -> Iterator[RowBatch]:
        """Yield the lines that are not blank, and begin with none of `comments`."""
        for first, lines in self.lines():
            numbered = enumerate(lines, first)
            numbers = [n for n, line in numbered if line.strip() and not line.startswith(comments)]
            yield RowBatch(numbers, [lines[number - first] for number in numbers])


@contextmanager
def unpack_all(path: Path, encoding: str) -> Iterator[list[Unpacked]]:
    """Open a file, or a zip as the folder that it holds. A pipe is copied to the disk."""
    with TemporaryDirectory(prefix="edgewake-") as folder:
        stored, scratch = path, Path(folder)
        if path == STDIN or not path.is_file():
            with sys.stdin.buffer if path == STDIN else path.open("rb") as pipe:
                stored = keep(_blocks(pipe), scratch)
        allowance, files = Allowance(stored.stat().st_size), {stored: path}
        if starts_with(stored, b"PK\x03\x04"):
            with naming(path), refusing_damage(), zipfile.ZipFile(stored) as archive:
                if any(name.startswith(WORKBOOK_PARTS) for name in archive.namelist()):
                    raise FileProblem("it is a workbook; save its sheet as CSV")
                allowance.spend(sum(member.file_size for member in archive.infolist()))
                archive.extractall(root := scratch / "zip")
            try:
                files = {one: path / one.relative_to(root) for one in find_files([root])}
            except EdgewakeError as error:
                raise EdgewakeError(str(error).replace(str(root), name_of(path))) from None
        unpacked = [Unpacked(*names, encoding, allowance, scratch) for names in files.items()]
        # A small file is measured first, as rows take far longer to read than bytes.
        for file in unpacked if stored.stat().st_size <= BLOCK_BYTES else ():
            with naming(file.shown):
                deque(file.data(), maxlen=0)
        yield unpacked


@contextmanager
def unpack(path: Path, encoding: str) -> Iterator[Unpacked]:
    """Open one file, and be `naming` it."""
    with unpack_all(path, encoding) as files, naming(path):
        if len(files) > 1:
            raise FileProblem("it holds many files; give one of them")
        yield files[0]


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn a FileProblem into an EdgewakeError that says where."""
    try:
        yield
    except FileProblem as problem:
        where = f", line {problem.line}" if problem.line else ""
        raise EdgewakeError(f"{name_of(path)}{where}: {problem}") from None
    except UnpacksTooFar as error:
        remedy = "if that is right, store it with less compression"
        raise EdgewakeError(f"{name_of(path)}: {error}; {remedy}") from None


@contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except (FileProblem, UnpacksTooFar, PermissionError):
        raise
    except Exception as error:  # each format's library has errors of its own
        raise FileProblem(f"it is damaged, or not what its name says: {error}") from None


def keep(blocks: Iterable[bytes], folder: Path) -> Path:
    with NamedTemporaryFile(dir=folder, delete=False) as file:
        file.writelines(blocks)
    return Path(file.name)


def starts_with(path: Path, mark: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(mark)) == mark


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, BLOCK_BYTES), b"")
