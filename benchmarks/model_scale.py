"""How `EdgeModel` scales on globo: the cost of an event at 30,000 and 3 million, and its memory.

A cost is the mean over the last third of the events up to that size, so it includes the resizing
of arrays. It exits with 1 if a target is missed.
"""

import statistics
import time
from pathlib import Path

import click

from benchmarks import streams
from benchmarks.markdown import print_table
from benchmarks.streams import Stream
from edgewake.core import EdgeModel
from edgewake.core.bundle import Bundle

SMALL, SMALL_ROUNDS = 30_000, 9
BATCH = 2_000
MOST_GROWTH, MOST_BYTES = 2.8, 120
VECTORS_AND_IDS = {"rows", "text", "node_table"}


def allocated(bundle: Bundle) -> int:
    """Count the bytes of all arrays but the vectors and ids, with their room to grow."""
    parts = [getattr(bundle, name) for name in bundle.__dataclass_fields__.keys() - VECTORS_AND_IDS]
    return sum(allocated(part) if isinstance(part, Bundle) else part.nbytes for part in parts)


def learn(stream: Stream, preset: str) -> tuple[float, list[float]]:
    """Return the microseconds an event over the last third, and its bytes an edge, by batch."""
    model, count = EdgeModel(preset=preset), len(stream.ts)
    timed_from = count - count // 3
    model.learn(*stream.part(0, timed_from))
    seconds, sizes = 0.0, []
    for start in range(timed_from, count, BATCH):
        batch = stream.part(start, start + BATCH)
        began = time.perf_counter()
        model.learn(*batch)
        seconds += time.perf_counter() - began
        sizes.append(allocated(model._graph) / model._graph.head["edges"][0])
    return 1e6 * seconds / (count - timed_from), sizes


@click.command(help=__doc__)
@streams.data_option
def main(data: Path) -> None:
    stream = streams.load(data, "globo")
    rows, met = [], True
    for preset in ("paper", "default"):
        rounds = [learn(stream.part(0, SMALL), preset)[0] for _ in range(SMALL_ROUNDS)]
        small, (large, sizes) = statistics.median(rounds), learn(stream, preset)
        figures = f"{small:.2f}", f"{large:.2f}", f"{large / small:.2f}"
        rows.append([preset, *figures, f"{sizes[-1]:.0f}", f"{min(sizes):.0f} to {max(sizes):.0f}"])
        met &= large <= MOST_GROWTH * small and sizes[-1] <= MOST_BYTES
    rows.append(["target", "", "", f"{MOST_GROWTH}", f"{MOST_BYTES}", ""])
    costs = [f"µs an event at {count:,}" for count in (SMALL, len(stream.ts))]
    print_table(["preset", *costs, "growth", "bytes an edge", "over the last third"], rows)
    print("\n" + streams.credit("globo"))
    raise SystemExit(0 if met else 1)


if __name__ == "__main__":
    main()
