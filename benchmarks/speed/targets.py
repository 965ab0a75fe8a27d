"""The table of this checkout's figures beside the first release's, and what each must be."""

from collections.abc import Mapping
from enum import Enum

from benchmarks.markdown import print_table
from benchmarks.speed.results import number, verdict


class Row(Enum):
    """A label, the most that the figure may be, and the bound on its ratio to the release's."""

    STATE_BYTES = ("state bytes an event, at 1,400/s", 1_000, None, None)
    CPU = ("CPU at 1,400/s, cores", None, 0.5, None)
    P99 = ("event to committed vector, p99 at 1,400/s, ms", 250, 0.6, None)
    PEAK_RATE = ("highest rate with p99 under 1 s, events/s", None, None, 2)
    BACKFILL = ("backfill, start to exit, events/s", None, None, 1.4)
    RESTART = ("restart after `kill -9`, s", 20, None, None)
    RESTART_NO_DISK = ("the same without the disk, s", 40, None, None)
    BACKFILL_MEMORY = ("peak memory in a backfill, MiB", None, 1.3, None)
    LIVE_MEMORY = ("peak memory at 1,400/s, MiB", None, 1.3, None)
    GROUP_BYTES = ("a group of four: state and mailbox bytes an event", None, 0.5, None)

    def __init__(
        self, label: str, most: float | None, most_ratio: float | None, least_ratio: float | None
    ) -> None:
        self.label, self.most = label, most
        self.most_ratio, self.least_ratio = most_ratio, least_ratio


def print_comparison(this: Mapping[Row, float], release: Mapping[Row, float]) -> None:
    rows = (_cells(row, this[row], release.get(row)) for row in Row if row in this)
    print_table(["", "0.1.0", "today", "ratio", "target"], rows)


def _cells(row: Row, new: float, old: float | None) -> list[str]:
    targets = [f"≤ {number(row.most)}: {verdict(new <= row.most)}"] if row.most else []
    if not old:
        return [row.label, "" if old is None else "0", number(new), "", *(targets or [""])]
    ratio = new / old
    if row.most_ratio:
        targets.append(f"ratio ≤ {row.most_ratio}: {verdict(ratio <= row.most_ratio)}")
    if row.least_ratio:
        targets.append(f"ratio ≥ {row.least_ratio}: {verdict(ratio >= row.least_ratio)}")
    return [row.label, number(old), number(new), f"{ratio:.2f}", "; ".join(targets)]
