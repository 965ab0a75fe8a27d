"""Rewrites RocksDB's files now and then, so that the bytes of erased nodes leave the disk."""

import struct
import threading

import structlog
from rocksdict import BottommostLevelCompaction, CompactOptions, Rdict

log = structlog.get_logger()

SCRUBBED_KEY = b"rewritten"
TIME = struct.Struct(">d")
RETRY_AFTER = 600.0


def note_scrubbed(db: Rdict, now: float) -> None:
    db[SCRUBBED_KEY] = TIME.pack(now)


class Scrubber:
    """Scrubs every `interval` seconds. A failure is logged as an error, and tried again soon."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._due_at = 0.0
        self._cancelled = False
        self._running: tuple[threading.Thread, Rdict] | None = None

    def resume(self, db: Rdict) -> None:
        """Count from this database's last scrub. Raises struct.error if it records none."""
        [scrubbed_at] = TIME.unpack(db.get(SCRUBBED_KEY) or b"")
        self._due_at, self._cancelled = scrubbed_at + self._interval, False

    def start_if_due(self, db: Rdict, now: float) -> None:
        if now < self._due_at or (self._running and self._running[0].is_alive()):
            return
        self._due_at = now + self._interval
        thread = threading.Thread(target=self._scrub, args=(db, now), name="scrub")
        self._running = thread, db
        thread.start()

    def cancel(self) -> None:
        """Let go of the database, which must then be closed. Blocks until a scrub has stopped."""
        if self._running and self._running[0].is_alive():
            thread, db = self._running
            self._cancelled = True
            db.cancel_all_background(True)
            thread.join()
        self._running = None

    def _scrub(self, db: Rdict, now: float) -> None:
        try:
            _rewrite_files(db)
            note_scrubbed(db, now)
            db.flush()  # starts a RocksDB manifest that no longer lists the old files
        except Exception as error:  # rocksdict raises nothing more specific
            if not self._cancelled:
                wait = min(RETRY_AFTER, self._interval)
                self._due_at = now + wait
                log.error(
                    "the scrub failed, so erased bytes are still on disk",
                    cause=str(error),
                    retry_in_seconds=wait,
                )


def _rewrite_files(db: Rdict) -> None:
    """`compact_range` raises nothing when it fails or is cancelled, so ask in two other ways."""
    options = CompactOptions()
    options.set_bottommost_level_compaction(BottommostLevelCompaction.force_optimized())
    failures = db.property_int_value("rocksdb.background-errors")
    db.compact_range(None, None, options)
    db.flush()
    if db.property_int_value("rocksdb.background-errors") != failures:
        raise RuntimeError("a compaction failed; rocksdb/LOG in the state folder says why")
