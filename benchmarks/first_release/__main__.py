"""This checkout beside the first release: CPU for an event, an upgrade, and a group of four."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks import streams
from benchmarks.first_release.simulation import Call, Simulation, models_in
from benchmarks.markdown import print_table
from edgewake.schemas.events import EdgeEvent
from edgewake.worker.evaluation.ranking import rank_model
from edgewake.worker.evaluation.timeline import Timeline
from tests.support.broker import FULL_SPEED, Broker

CPU_EVENTS = 400_000
EVENTS = 80_000
QUERIES = 8_000
JUST_AFTER = 5_000


def measure_cpu(data: Path, pythons: list[Path], calls: list[Call], rounds: int) -> None:
    """The two take turns, and each figure is a median."""
    stream = streams.load(data, "globo", CPU_EVENTS)
    with Broker(java_options=FULL_SPEED) as broker, tempfile.TemporaryDirectory() as folder:

        def command(python: Path, *arguments: object) -> tuple[float, float]:
            line = [python, "-m", "edgewake.worker", *arguments, "--brokers", broker.address]
            before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
            subprocess.run(list(map(str, line)), check=True, capture_output=True, cwd=folder)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            return sum(after[:2]) - sum(before[:2]), time.monotonic() - began

        lines = (",".join(map(str, row)) for row in (stream._fields, *zip(*stream, strict=True)))
        Path(folder, "events.csv").write_text("\n".join(lines))
        command(pythons[0], "send", "events.csv", "--partitions", 4)
        runs = [
            [
                (call(None, "cpu_to_learn", *stream), *command(python, "replay", "--name", name))
                for python, call, name in zip(pythons, calls, (f"old{n}", f"new{n}"), strict=True)
            ]
            for n in range(rounds + 1)
        ][1:]  # the first round compiles
    rows = []
    for at, label in enumerate(("`learn`, CPU", "`replay`, CPU", "`replay`, start to exit")):
        old, new = (statistics.median(run[side][at] for run in runs) for side in range(2))
        times = (f"{seconds / CPU_EVENTS * 1e6:.1f}" for seconds in (old, new))
        rows.append([label, *times, f"{new / old:.2f}"])
    print_table(["µs an event", "first release", "this", "ratio"], rows)


def timeline_of(data: Path, name: str) -> Timeline:
    events = [EdgeEvent(*event) for event in zip(*streams.load(data, name, EVENTS), strict=True)]
    return Timeline(events, queries=QUERIES)


class Upgrading(Simulation):
    """A lone worker that changes its release after some events."""

    def __init__(self, old: Call, new: Call, after: int) -> None:
        super().__init__(old, 1)
        self._new, self._left = new, after

    def learn(self, src: list[str], *others: list) -> None:
        if self._left <= 0 and self._new:
            self.start_in(self._new)
            self._new = None
        self._left -= len(src)
        super().learn(src, *others)


def upgrade_rows(data: Path, old: Call, new: Call) -> Iterator[list[str]]:
    for name in streams.SOURCES:
        timeline = timeline_of(data, name)
        half = len(timeline.events) // 2
        timeline.queries = [query for query in timeline.queries if query.asked_at >= half]
        early = sum(query.asked_at < half + JUST_AFTER for query in timeline.queries)
        stayed, moved = (
            1 / rank_model(Upgrading(old, then, timeline.queries[0].asked_at), timeline).rank
            for then in (old, new)
        )
        ratios = (moved[:end].sum() / stayed[:end].sum() for end in (early, None))
        yield [name, *(f"{ratio:.2f}" for ratio in ratios)]


def group_rows(data: Path, calls: list[Call]) -> Iterator[list[str]]:
    for name in ("globo", "wikipedia", "yoochoose", "collegemsg"):
        timeline, row = timeline_of(data, name), [name]
        for call in calls:
            one, four = (rank_model(Simulation(call, size), timeline).mrr for size in (1, 4))
            row += [f"{one:.3f}", f"{four / one:.2f}"]
        yield row


@click.command(help=__doc__)
@streams.data_option
@click.argument("part", type=click.Choice(["cpu", "upgrade", "group"]))
@click.option(
    "--release-python",
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The Python of an environment in which commit 1bbdd0f is installed.",
)
@click.option("--rounds", default=3, show_default=True, help="Of the part `cpu`.")
def main(data: Path, part: str, release_python: Path, rounds: int) -> None:
    pythons = [release_python.absolute(), Path(sys.executable)]
    with models_in(pythons[0]) as old, models_in(pythons[1]) as new:
        if part == "cpu":
            measure_cpu(data, pythons, [old, new], rounds)
        elif part == "upgrade":
            header = ["MRR over the release's", f"the next {JUST_AFTER:,} events", "all the rest"]
            print_table(header, upgrade_rows(data, old, new))
        else:
            header = ["", "release: one", "four over one", "this: one", "four over one"]
            print_table(header, group_rows(data, [old, new]))
    print("\n" + streams.credit(*streams.SOURCES))


if __name__ == "__main__":
    main()
