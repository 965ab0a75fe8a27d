"""The paper's Figure 3: D-SGD against SGD and Adam, at equal running time and retrained in batches.

Each method's cost is measured first, on one core. The baselines then get as many steps an event
as fit in the time that D-SGD takes. Given the costs, every AUC is repeatable.
"""

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks import streams
from benchmarks.markdown import print_table
from benchmarks.paper_methods import (
    Diffused,
    Method,
    Retrained,
    Streamed,
    both_ends_known,
    event_ages,
)
from benchmarks.streams import Stream

EVENTS = 400_000
LEAST_READS = {"globo": 50}  # the paper's filter on articles
BUDGETS = (1, 3, 10, 30)  # as steps of D-SGD
RECENCY_BUDGET = 10
FIRST_EVENTS = (3, 10, 30)
TESTS = 10_000
RETRAINS, PASSES = 30, 5

BASELINES = {
    "SGD, static": partial(Streamed, adam=False, decay=1),
    "SGD, decay 0.05": partial(Streamed, adam=False, decay=0.05),
    "SGD, decay 0.99": partial(Streamed, adam=False, decay=0.99),  # not in the paper
    "Adam, static": partial(Streamed, adam=True, decay=1),
    "Adam, decay 0.05": partial(Streamed, adam=True, decay=0.05),
    "Adam, decay 0.99": partial(Streamed, adam=True, decay=0.99),
}
METHODS = {"D-SGD": Diffused, **BASELINES}

Costs = dict[str, list[float]]  # for each method: microseconds for an event, and for a step


class Exam:
    """The events to test after the first tenth: an even sample, and those of young dst."""

    def __init__(self, stream: Stream) -> None:
        count, ages = len(stream.ts), event_ages(stream.dst)
        fit = both_ends_known(stream) & (np.arange(count) > count // 10)
        even = np.arange(count) % max(count // TESTS, 1) == 0
        self._positions = np.flatnonzero(fit & (even | (ages <= max(FIRST_EVENTS))))
        self._parts = [part[self._positions] for part in (even, *(ages <= c for c in FIRST_EVENTS))]

    def take(self, method: Method) -> list[str]:
        """Return the AUC overall, and on each dst's first events."""
        auc = method.test(self._positions)
        return [f"{auc[part].mean():.3f}" for part in self._parts]


def load(data: Path, name: str) -> Stream:
    stream = streams.load(data, name, EVENTS)
    reads = Counter(stream.dst)
    kept = [
        event for event in zip(*stream, strict=True) if reads[event[1]] >= LEAST_READS.get(name, 1)
    ]
    return Stream(*map(list, zip(*kept, strict=True)))


def measure_costs(stream: Stream) -> Costs:
    """Time each method over the whole stream at 1 and at 9 steps, and draw a line through them."""
    costs = {}
    for name, make in METHODS.items():
        make(stream.part(0, 5_000), 1).learn_until(5_000)  # compiles
        count = len(stream.ts)
        one, nine = (make(stream, steps).time_until(count) / count * 1e6 for steps in (1, 9))
        costs[name] = [one - (nine - one) / 8, (nine - one) / 8]
    return costs


def equal_time_rows(stream: Stream, exam: Exam, costs: Costs) -> Iterator[list[str]]:
    for name, make in METHODS.items():
        event, step = costs[name]
        overall, young = [], []
        for budget in BUDGETS:
            steps = (time_of(costs, budget) - event) / step if name in BASELINES else budget
            auc, *by_age = exam.take(make(stream, steps))
            overall.append(f"{auc} ({steps:.1f})")
            young = by_age if budget == RECENCY_BUDGET else young
        yield [name, *overall, *young]


def retrained_rows(stream: Stream, exam: Exam) -> Iterator[list[str]]:
    """A decay of 0.05 would retrain on the last few edges alone, so weights halve each period."""
    period = len(stream.ts) // RETRAINS
    for optimiser in ("SGD", "Adam"):
        for weights, decay in (("static", 1), ("decay", 0.5 ** (1 / period))):
            method = Retrained(stream, period, PASSES, optimiser == "Adam", decay)
            yield [f"{optimiser}, {weights}", *exam.take(method)]


def time_of(costs: Costs, steps: int) -> float:
    event, step = costs["D-SGD"]
    return event + steps * step


def compare(name: str, stream: Stream, costs: Costs) -> None:
    exam, young = Exam(stream), [f"c = {c}" for c in FIRST_EVENTS]
    print(f"\n{name}, {len(stream.ts):,} events. AUC (steps an event) by the time for an event;")
    print(f"AUC on a dst's first c events at {time_of(costs, RECENCY_BUDGET):.1f} µs.")
    times = [f"{time_of(costs, budget):.1f} µs" for budget in BUDGETS]
    print_table(["equal time", *times, *young], equal_time_rows(stream, exam, costs))
    print_table(["retrained", "all", *young], retrained_rows(stream, exam))


@click.command(help=__doc__)
@streams.data_option
@click.option(
    "--stream",
    "names",
    type=click.Choice(list(streams.SOURCES)),
    multiple=True,
    default=("globo", "collegemsg", "bitcoin"),
)
@click.option(
    "--costs",
    "kept",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep the measured costs in this JSON file, and reuse those that it holds.",
)
@click.option("--costs-only", is_flag=True, help="Stop after the part that needs an idle machine.")
def main(data: Path, names: tuple[str, ...], kept: Path | None, costs_only: bool) -> None:
    costs = json.loads(kept.read_text()) if kept and kept.exists() else {}
    for name in names:
        stream = load(data, name)
        if name not in costs:
            costs[name] = measure_costs(stream)
            if kept:
                kept.write_text(json.dumps(costs))
        rows = ([method, *(f"{us:.3f}" for us in cost)] for method, cost in costs[name].items())
        print_table([name, "µs an event", "µs a step"], rows)
        if not costs_only:
            compare(name, stream, costs[name])
    print("\n" + streams.credit(*names))


if __name__ == "__main__":
    main()
