"""A model's whole state in one file. It is a zip archive, as in docs/development.md."""

import errno
import hashlib
import os
import secrets
import stat
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import zstandard

from edgewake.core.records import Block, RecordColumns, pack_blocks
from edgewake.schemas.unpacking import Allowance, UnpacksTooFar

FORMAT = 3  # that of the records in it
MARK, HEADER = "edgewake-snapshot", "header.json"  # the first member and the last
MOST_MEMBER_BYTES = 4 << 20

FilePath = str | os.PathLike[str]


class BadSnapshot(ValueError):
    """A file is not a whole snapshot of the kind that was asked for."""


class Header(msgspec.Struct, frozen=True):
    """`settings` include the model's keywords. `deployment` is the worker's to fill and read."""

    model: str
    settings: dict[str, Any]
    last_ts: float | None  # of the latest event that a node has had
    epoch: int = 1
    deployment: dict[str, Any] | None = None
    blocks: int = 0
    erasures: int = 0


class Snapshot(NamedTuple):
    """A model's records, as if it had one shard. Read them before the model learns again.

    `erasures` are records of the worker's, which a model does not read.
    """

    header: Header
    records: Iterable[RecordColumns]
    erasures: Iterable[RecordColumns] = ()


def write_snapshot(path: FilePath, snapshot: Snapshot) -> None:
    """Replace the file in one step, so that a failure leaves what was there. Raises OSError.

    It holds personal data, so nobody may read it who could not read the file that it replaces.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file")
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        old = target.stat() if target.exists() else None
        mode = 0o600 if old else 0o666
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                _copy_access(old, partial)
            with zipfile.ZipFile(file, "w") as archive:
                _fill(archive, snapshot)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
        _sync_folder(target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, path: Path) -> None:
    """Give a file the group and mode of another, and its owner if this process may."""
    mode, new = stat.S_IMODE(old.st_mode), path.stat()
    if new.st_gid != old.st_gid:
        try:
            os.chown(path, -1, old.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG
    with suppress(OSError):  # some file systems have no modes, and only root gives files away
        path.chmod(mode)
        if new.st_uid != old.st_uid:
            os.chown(path, old.st_uid, -1)


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a loss of power, where a folder can be opened and synced."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _fill(archive: zipfile.ZipFile, snapshot: Snapshot) -> None:
    archive.writestr(MARK, str(FORMAT))
    counts = {"blocks": 0, "erasures": 0}
    for folder, parts in zip(counts, (snapshot.records, snapshot.erasures), strict=True):
        for part in parts:
            for _, payload in pack_blocks([part]):
                archive.writestr(f"{folder}/{counts[folder]}", payload)
                counts[folder] += 1
    header = msgspec.structs.replace(snapshot.header, **counts)
    archive.writestr(HEADER, msgspec.json.encode(header, enc_hook=lambda number: number.item()))


class SnapshotFile:
    """An open snapshot. Each part is checked as it is read. Raises BadSnapshot or OSError."""

    def __init__(self, path: FilePath) -> None:
        self.path, self._file = path, Path(path).open("rb")  # noqa: SIM115
        try:
            self.header = self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> Header:
        start = self._file.read(30 + len(MARK))  # a zip file's first name follows 30 bytes
        if start[:2] != b"PK" or start[30:] != MARK.encode():
            raise BadSnapshot(f"{self.path} is not a snapshot of edgewake")
        with self._refusing("it is cut short, or damaged at its end"):
            self._archive = zipfile.ZipFile(self._file)
        with self._refusing("its header is damaged"):
            if (version := int(self._read(MARK))) <= FORMAT:
                return msgspec.json.decode(self._read(HEADER), type=Header)
        raise BadSnapshot(
            f"{self.path} has format {version} and this release reads format {FORMAT}; "
            "use the release that wrote it, or a later one"
        )

    def expect(self, model: str) -> None:
        if self.header.model != model:
            raise BadSnapshot(
                f"{self.path} holds the {self.header.model} model, not the {model} one"
            )

    def records(self) -> Iterator[RecordColumns]:
        return self._blocks("blocks", self.header.blocks)

    def erasures(self) -> Iterator[RecordColumns]:
        return self._blocks("erasures", self.header.erasures)

    def written_on(self) -> date:
        return date(*self._archive.getinfo(HEADER).date_time[:3])

    def _blocks(self, folder: str, count: int) -> Iterator[RecordColumns]:
        allowance = Allowance(os.fstat(self._file.fileno()).st_size)
        for number in range(count):
            with self._refusing(f"block {number} is damaged"):
                payload = memoryview(self._read(f"{folder}/{number}"))
                block = Block.read(0, payload)
                allowance.spend(len(payload) + zstandard.frame_content_size(block.body))
                records = block.records()
                if records.values.sizes.sum() != len(records.values.data):
                    raise ValueError("its records do not have the sizes that it states")
            yield records

    def fingerprint(self) -> str:
        """Hash the members' checksums."""
        checksums = b"".join(one.CRC.to_bytes(4) for one in self._archive.infolist())
        return hashlib.sha256(checksums).hexdigest()

    def close(self) -> None:
        self._file.close()

    def _read(self, name: str) -> bytes:
        if self._archive.getinfo(name).file_size > MOST_MEMBER_BYTES:
            raise ValueError(f"it has over {MOST_MEMBER_BYTES >> 20} MiB")
        return self._archive.read(name)

    @contextmanager
    def _refusing(self, cause: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except UnpacksTooFar as error:
            raise BadSnapshot(f"cannot read the snapshot {self.path}: {error}") from None
        except Exception as error:  # zipfile, zstd and msgspec each have errors of their own
            raise BadSnapshot(f"cannot read the snapshot {self.path}: {cause} ({error})") from None
