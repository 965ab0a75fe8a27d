"""Puts an evaluation into tables and words, which the terminal and the report both show."""

from collections.abc import Iterator
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from edgewake.schemas.values import quote
from edgewake.worker.tools.components import print_components
from edgewake.worker.tools.evaluate.figures import AlsSummary, Evaluation, FileSummary, Setup, Split
from edgewake.worker.tools.evaluate.tensor_fit import PARTS, TensorFit

NO_ALS = (
    "ALS was not compared. To add it, install edgewake with its extra `als`, "
    'as in pip install ".[als]".'
)
ABOUT_FIT = (
    "The latest tenth of the events is held out, and a random tenth of the others. The "
    "baseline, frequencies, multiplies the share that each id has in its mode."
)


class Grid(NamedTuple):
    """A table whose first column names the rows. `best` holds the cells that lead their column."""

    title: str
    header: list[str]
    rows: list[list[str]]
    best: set[tuple[int, int]]


def lay_out(evaluation: Evaluation) -> list[Grid]:
    """Return the overall figures, and those by kind of edge, on unseen dst and by a dst's age."""
    title = "Unseen dst" if evaluation.protocol.unseen_only else "All edges"
    grids = [_all_figures(title, evaluation.overall)]
    if evaluation.new_edges.queries and evaluation.repeated_edges.queries:
        grids.append(_all_figures("New edges", evaluation.new_edges))
        if not evaluation.protocol.hides_seen:  # or else they are all misses
            grids.append(_all_figures("Repeated edges", evaluation.repeated_edges))
    if evaluation.unseen.queries and not evaluation.protocol.hides_seen:
        title = "Unseen dst: new edges, with the src's earlier dst left out"
        grids.append(_all_figures(title, evaluation.unseen))
    if ages := [split for split in evaluation.by_age if split.queries]:
        figures = {
            method: [split.methods[method].mrr for split in ages] for method in ages[0].methods
        }
        header = [f"c={split.first_events}" for split in ages]
        grids.append(_grid("MRR on a dst's first c events", header, figures))
        grids[-1].rows.append(["(queries)", *(f"{split.queries:,}" for split in ages)])
    return grids


def describe(protocol: Setup) -> str:
    """Say what was ranked."""
    hidden = ", less the src's earlier ones" if protocol.hides_seen else ""
    heavy = f" Queries weigh {protocol.min_weight:g} or more." if protocol.min_weight else ""
    return (
        f"{protocol.events:,} events, {protocol.src:,} src, {protocol.dst:,} dst, "
        f"{protocol.repeats:.0%} repeated edges. Each query's dst is ranked among all dst seen "
        f"so far{hidden}, before any event of that src and timestamp is learned.{heavy}"
    )


def explain_methods(evaluation: Evaluation) -> dict[str, str]:
    """Say in a few words what each method is."""
    protocol = evaluation.protocol
    meanings = {
        "model": f"preset {protocol.preset}, {protocol.steps} steps an event, as at peak load",
        "vectors": "the model by the dot product of its vectors alone, as in a vector store",
        "model+gaps": f"with gap_steps = {protocol.gap_steps}, as with time to spare",
        "no-signals": "the model, given no dislikes, tags or merges",
        "refreshed": f"the model, brought up to date every {protocol.refresh_every:,} events",
        "frozen": f"the model as it was after the first {protocol.warm_up:,} events",
        "trending": f"dst by count; best half-life overall: {protocol.trending_half_life:,} events",
        "own-latest": "the src's own dst, latest first, then trending",
        "own-frequent": "the src's own dst, most frequent first, then trending",
        "what-follows": "what any src chose next after this src's latest dst",
        "co-visited": "what any src chose shortly before or after this src's latest dst",
    }
    if als := evaluation.als:
        when = "each night" if als.nightly else f"every {protocol.refresh_every:,} events"
        meanings["als"] = f"ALS retrained {when}; best regularization overall: {als.regularization}"
    for method, file in evaluation.files.items():
        meanings[method] = f"the {file.kind} in {quote(file.name)}"
    return {method: meanings[method] for method in evaluation.overall.methods}


def print_tables(evaluation: Evaluation, console: Console) -> None:
    """Print the tables, with the verdict last, where a terminal leaves it in sight."""
    console.print(describe(evaluation.protocol), end="\n\n")
    for method, meaning in explain_methods(evaluation).items():
        console.print(Text(f"  {method:14}{meaning}"))
    for grid in lay_out(evaluation):
        _print_grid(grid, console)
    for note in evaluation.notes:
        console.print(Text(f"\n{note}"))
    console.print("", *evaluation.verdict.sentences, sep="\n", style="bold")


def lay_out_fit(fit: TensorFit) -> Grid:
    shares = {
        method: [getattr(fit, f"{part}_{measure}") for part in PARTS]
        for method, measure in (("model", "explained"), ("frequencies", "baseline"))
    }
    grid = _grid(f"Share of the tensor explained at rank {fit.rank}", list(PARTS), shares)
    grid.rows.append(["(events)", *(f"{getattr(fit, f'{part}_events'):,}" for part in PARTS)])
    return grid


def judge_fit(fit: TensorFit) -> list[str]:
    """Say whether the components describe more than the learned events, and the latest too."""
    figures = (
        f"on random held-out events the model explains {fit.random_explained:.3g}, and the ids' "
        f"frequencies {fit.random_baseline:.3g} (the gap is ±{2 * fit.error:.1g})"
    )
    if not fit.structure:
        return [
            f"These modes have no structure at rank {fit.rank}: {figures}.",
            "The components only recall what was learned. Try modes whose tuples repeat, more "
            "events, or another rank.",
        ]
    wins = fit.latest_explained > fit.latest_baseline
    latest = f"The {'model' if wins else 'baseline'} wins on the latest events."
    if fit.latest_explained < 0:
        latest = "On the latest events the model is worse than zeros."
    if fit.latest_explained < 0 or not wins:
        latest += " The stream changes; to follow it, set min_step_size."
    return [f"These modes have structure at rank {fit.rank}: {figures}.", latest]


def print_fit(fit: TensorFit, console: Console) -> None:
    """Print what `evaluate_tensor` found, with the verdict last."""
    print_components(fit.components)
    console.print(ABOUT_FIT)
    _print_grid(lay_out_fit(fit), console)
    console.print("", *judge_fit(fit), sep="\n", style="bold")


def _print_grid(grid: Grid, console: Console) -> None:
    table = Table(grid.header[0], box=box.SIMPLE_HEAD, show_edge=False)
    for name in grid.header[1:]:
        table.add_column(name, justify="right")
    for row, cells in enumerate(grid.rows):
        marks = ["[bold]" * ((row, column) in grid.best) for column in range(len(cells))]
        table.add_row(*(mark + cell for mark, cell in zip(marks, cells, strict=True)))
    console.print(f"\n[bold]{grid.title}", table)


def _all_figures(title: str, split: Split) -> Grid:
    figures = {
        method: [one.hit_at_10, one.mrr, one.auc_random, one.auc_recent, one.coverage]
        for method, one in split.methods.items()
    }
    header = ["hit@10", "MRR", "AUC random", "AUC recent", "coverage"]
    return _grid(f"{title} ({split.queries:,} queries)", header, figures)


def _grid(title: str, header: list[str], figures: dict[str, list[float]]) -> Grid:
    rows = [[method, *(f"{value:.3f}" for value in values)] for method, values in figures.items()]
    best = {
        (row, column)
        for column, values in enumerate(zip(*figures.values(), strict=True), 1)
        for row, value in enumerate(values)
        if value == max(values) > min(values)
    }
    return Grid(title, ["method", *header], rows, best)


def write_notes(evaluation: Evaluation, als_wanted: bool) -> list[str]:
    """Return a paragraph for each baseline that needs one, and for signals."""
    notes = []
    queries = evaluation.overall.queries
    if evaluation.signals:
        counts = ", ".join(f"{count:,} {op}" for op, count in evaluation.signals.items())
        notes.append(f"Signals among the events: {counts}. See no-signals for what they earn.")
    if dislikes := evaluation.dislikes:
        notes.append(
            f"Of an add and a dislike that a src made in a row, the added dst had the higher score "
            f"in {dislikes.model:.1%} of {dislikes.pairs:,} pairs, and with no signals in "
            f"{dislikes.no_signals:.1%} (the gap is ±{2 * dislikes.error:.1%})."
        )
    if evaluation.als:
        notes.append(" ".join(_about_als(evaluation.als, queries)))
    elif als_wanted:
        notes.append(NO_ALS)
    for method, file in evaluation.files.items():
        notes.append(" ".join(_about_file(method, file, queries)))
    return notes


def _about_als(als: AlsSummary, queries: int) -> Iterator[str]:
    yield f"als knew the src of {als.answered:,} of {queries:,} queries; any others got trending."
    if not als.nightly:
        yield "The events have no times, or span under a day, so it was retrained by their count."
    if als.updates:
        yield (
            f"To save time, it was trained from scratch on {als.trainings:,} nights, and on "
            f"{als.updates:,} others only the src and dst with new events were fitted again, "
            "which ranks slightly worse."
        )


def _about_file(method: str, file: FileSummary, queries: int) -> Iterator[str]:
    yield f"{method} answered {file.answered:,} of {queries:,} queries; any others got trending."
    for role, match in (("src", file.src), ("dst", file.dst)):
        if match.unmatched:
            yield (
                f"No event has {match.unmatched:,} of its {match.ids:,} {role} ids, such as "
                f"{', '.join(map(quote, match.examples))}."
            )
    if not file.timed:
        yield "If it was made from these events, it has seen the answers, and scores too high."
