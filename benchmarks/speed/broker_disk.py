"""Counts the bytes that the broker appends to a deployment's topics on its disk."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchmarks.speed.timed_deployment import Deployment, in_background

LOOK_EVERY = 0.5  # seconds; the broker keeps a closed segment for longer


@contextmanager
def counting_bytes(deployment: Deployment) -> Iterator[Counter[str]]:
    """Yield the bytes written during the block, by topic; they are complete after it.

    They include the framing of records and batches, and the markers of transactions. Each segment
    is held open, so that it still has its size after the broker has compacted or deleted it.
    """
    written: Counter[str] = Counter()
    segments: dict[Path, int] = {}
    with ExitStack() as files:

        def open_new() -> None:
            for path in deployment.rig.log_dir.glob(f"{deployment.name}-*/*.log"):
                with suppress(FileNotFoundError):
                    if path not in segments:
                        segments[path] = files.enter_context(path.open("rb")).fileno()

        def sizes() -> Counter[str]:
            open_new()
            found: Counter[str] = Counter()
            for path, file in segments.items():
                found[path.parent.name.rpartition("-")[0]] += os.fstat(file).st_size
            return found

        before = sizes()
        with in_background(open_new, LOOK_EVERY):
            yield written
        written.update(sizes() - before)
