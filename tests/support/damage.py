"""Ways to corrupt the RocksDB in a worker's state folder."""

from pathlib import Path


def garble_the_pointer_to_the_manifest(disk: Path) -> None:
    (disk / "rocksdb" / "CURRENT").write_bytes(b"\xff" * 16)


def garble_a_table(disk: Path) -> None:
    _garble_largest(disk, "*.sst")


def delete_the_tables(disk: Path) -> None:
    for path in disk.glob("rocksdb/*.sst"):
        path.unlink()


def garble_the_write_ahead_log(disk: Path) -> None:
    _garble_largest(disk, "*.log")


def _garble_largest(disk: Path, pattern: str) -> None:
    paths = sorted((disk / "rocksdb").glob(pattern), key=lambda path: path.stat().st_size)
    for path in paths[-1:]:
        with path.open("r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(b"\xa5" * 64)
