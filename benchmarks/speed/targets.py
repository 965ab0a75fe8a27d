"""The table of the main figures, and what each must be."""

from collections.abc import Mapping
from enum import Enum

from benchmarks.markdown import print_table
from benchmarks.speed.results import number, verdict


class Row(Enum):
    """A label, and the most that the figure may be."""

    STATE_BYTES = ("state bytes an event, at 1,400/s", 1_000)
    CPU = ("CPU at 1,400/s, cores", None)
    P99 = ("event to committed vector, p99 at 1,400/s, ms", 200)
    PEAK_RATE = ("highest rate with p99 under 1 s, events/s", None)
    BACKFILL = ("backfill, start to exit, events/s", None)
    RESTART = ("restart after `kill -9`, s", 20)
    RESTART_NO_DISK = ("the same without the disk, s", 40)
    BACKFILL_MEMORY = ("peak memory in a backfill, MiB", None)
    LIVE_MEMORY = ("peak memory at 1,400/s, MiB", None)
    GROUP_GAIN = ("a group of four at 4,000/s: one worker's CPU over the busiest member's", None)
    GROUP_BYTES = ("its state and mailbox bytes an event", 1_500)

    def __init__(self, label: str, most: float | None) -> None:
        self.label, self.most = label, most


def print_summary(figures: Mapping[Row, float]) -> None:
    rows = (_cells(row, figures[row]) for row in Row if row in figures)
    print_table(["", "measured", "target"], rows)


def _cells(row: Row, value: float) -> list[str]:
    target = f"≤ {number(row.most)}: {verdict(value <= row.most)}" if row.most else ""
    return [row.label, number(value), target]
