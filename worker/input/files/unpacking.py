"""A file's bytes and lines, whatever its compression and encoding."""

import io
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

import webencodings
from xopen import xopen

from edgewake.worker.input.files.paths import STDIN
from edgewake.worker.input.files.source import Batch, FileProblem

BLOCK_BYTES = 1 << 20
MAX_LINE_CHARACTERS = 16 << 20


class Unpacked:
    """A file that can be read many times. A pipe is copied to the disk, until `stack` closes."""

    def __init__(self, path: Path, encoding: str, stack: ExitStack) -> None:
        self._encoding, self._stack = encoding, stack
        self.path, name = path, path.name
        if path == STDIN or not path.is_file():
            pipe = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            self.path = self.keep(_blocks(pipe))
        if self.starts_with(b"PK\x03\x04"):
            with refusing_damage(), zipfile.ZipFile(self.path) as archive:
                names = [one for one in archive.namelist() if not re.match("__MACOSX|.*/$", one)]
                if len(names) != 1:
                    raise FileProblem("it is a workbook, or holds many files; export or unzip it")
                self.path, name = self.keep(_blocks(archive.open(names[0]))), names[0]
        self.suffixes = set(Path(name.lower()).suffixes[-2:])

    def keep(self, blocks: Iterable[bytes]) -> Path:
        """Write a temporary file."""
        file = self._stack.enter_context(NamedTemporaryFile(prefix="edgewake-"))  # noqa: SIM115
        file.writelines(blocks)
        file.flush()
        return Path(file.name)

    def starts_with(self, mark: bytes) -> bool:
        with refusing_damage(), xopen(self.path, "rb", threads=0) as stream:
            return bool(stream.read(len(mark)) == mark)

    def seekable(self) -> Path:
        """Return the path of the bytes without their compression."""
        with self.path.open("rb") as raw:
            return self.path if self.starts_with(raw.read(4)) else self.keep(self.data())

    def data(self) -> Iterator[bytes]:
        with refusing_damage(), xopen(self.path, "rb", threads=0) as stream:
            yield from _blocks(stream)

    def text(self) -> Iterator[str]:
        """Yield the text in blocks, with every line ending in a line feed alone."""
        endings, line = io.IncrementalNewlineDecoder(None, translate=True), 1
        try:
            for block in webencodings.iter_decode(self.data(), self._encoding, "strict")[0]:
                yield (text := endings.decode(block))
                line += text.count("\n")
        except UnicodeDecodeError as error:
            remedy = "save it as UTF-8, or give its `encoding`, such as windows-1252"
            line += error.object.count(b"\n", 0, error.start)
            raise FileProblem(f"the text is not {self._encoding.upper()}; {remedy}", line) from None

    def lines(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the lines in blocks, each with the number of its first."""
        first, rest = 1, ""
        for text in self.text():
            *lines, rest = (rest + text).split("\n")
            if len(rest) > MAX_LINE_CHARACTERS:
                raise FileProblem(f"the line is over {MAX_LINE_CHARACTERS >> 20} MiB", first)
            if lines:
                yield first, lines
                first += len(lines)
        if rest:
            yield first, [rest]

    def filled(self, comments: tuple[str, ...] = ()) -> Iterator[Batch]:
        """Yield the lines that are not blank, and begin with none of `comments`."""
        for first, lines in self.lines():
            numbered = enumerate(lines, first)
            numbers = [n for n, line in numbered if line.strip() and not line.startswith(comments)]
            yield Batch(numbers, [lines[number - first] for number in numbers])


@contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except (FileProblem, PermissionError):
        raise
    except Exception as error:  # each format's library has errors of its own
        raise FileProblem(f"it is damaged, or not what its name says: {error}") from None


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, BLOCK_BYTES), b"")
