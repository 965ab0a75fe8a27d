"""Evaluates the worker's own edge model, beside the baselines and staler copies of itself."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress

from edgewake.core import EdgeModel
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent
from edgewake.schemas.settings import Settings
from edgewake.worker.model import model_options
from edgewake.worker.tools.evaluate.baselines import Rival
from edgewake.worker.tools.evaluate.figures import (
    Dislikes,
    Evaluation,
    Neighbour,
    Neighbourhood,
    Results,
    Setup,
    StepsPoint,
    measure,
)
from edgewake.worker.tools.evaluate.ranking import (
    Ranks,
    count_signals,
    rank_baselines,
    rank_model,
    teach,
    without_signals,
)
from edgewake.worker.tools.evaluate.text import write_notes
from edgewake.worker.tools.evaluate.timeline import Timeline
from edgewake.worker.tools.evaluate.user_baseline import UserBaseline
from edgewake.worker.tools.files.history import FileHistory, describe_order

if TYPE_CHECKING:
    from edgewake.worker.tools.evaluate.als import NightlyAls

REFRESHES = 30  # as in the paper, which retrains after every 3.3% of the data
SWEPT_STEPS = (1, 2, 5, 10)
ALS_REGULARIZATIONS = (3, 30, 100)  # no one value suits both habits and wide catalogues
POPULARITY_RANKS = (1, 3, 10, 30, 100, 300)
NEAREST = 5


class Options(NamedTuple):
    queries: int
    unseen_only: bool
    min_weight: float
    als: bool
    baseline_files: Sequence[Path]
    sweep: bool  # whether to run the model at other floors of steps too


def evaluate_edges(
    settings: Settings,
    events: Sequence[EdgeEvent],
    history: FileHistory,
    options: Options,
    progress: Progress,
) -> Evaluation:
    """Run every method over the events, which are the first of a sorted `history`."""
    timed = history.timed
    timeline = Timeline(
        events, settings.undirected, options.queries, options.unseen_only, options.min_weight
    )
    if not timeline.queries:
        also = " and --min-weight" if options.min_weight else ""
        raise EdgewakeError(
            f"nothing to rank in {len(events):,} events: no sampled event after the first tenth "
            f"adds {'a new' if options.unseen_only else 'an'} edge to a src that was seen at an "
            f"earlier time; give a longer file, or check `src_field` and `ts_field`{also}"
        )

    def track(label: str) -> Callable[[int], None]:
        task = progress.add_task(label, total=len(timeline.queries))
        return lambda done: progress.advance(task, done)

    files = {
        "yours" if number == 1 else f"yours-{number}": UserBaseline(path, timeline, settings, timed)
        for number, path in enumerate(options.baseline_files, 1)
    }
    als = _make_als(timeline, timed, settings.seed) if options.als else {}
    rivals: dict[str, Rival] = {**als, **files}
    tried = rank_baselines(timeline, rivals, track("baselines"))
    baselines, best = _best_variants(tried)

    model = _make_model(settings)
    protocol = Setup(
        events=len(events),
        warm_up=timeline.warm_up,
        src=len(timeline.src_nodes.ids),
        dst=len(timeline.dst_nodes.ids),
        repeats=timeline.repeats,
        hides_seen=timeline.hides_seen,
        trending_half_life=int(best["trending"].removeprefix("trending=")),
        refresh_every=_refresh_every(timeline),
        preset=settings.preset,
        seed=settings.seed,
        steps=model.steps,
        gap_steps=model.gap_steps,
        unseen_only=options.unseen_only,
        shuffled_events=history.shuffled,
        min_weight=options.min_weight,
    )
    models = {"model": rank_model(model, timeline, advance=track("model"))}
    neighbours = sample_neighbours(model, timeline)
    del model  # so that one model at a time is in memory

    def rank(label: str, steps: int | None = None, **how: Any) -> Ranks:
        return rank_model(_make_model(settings, steps), timeline, advance=track(label), **how)

    if settings.preset != "paper":
        models["vectors"] = rank("vectors", exact=False)
    by_steps = {(0, protocol.steps): models["model"]}
    if gap := protocol.gap_steps:
        models["model+gaps"] = by_steps[gap, protocol.steps] = rank("model+gaps", gap_steps=gap)
    if signals := count_signals(events):
        models["no-signals"] = rank("no-signals", signals=False)
    models["refreshed"] = rank("refreshed", refresh=protocol.refresh_every)
    models["frozen"] = rank("frozen", refresh=len(events))
    for steps in SWEPT_STEPS:
        if options.sweep and steps != protocol.steps:
            by_steps[0, steps] = rank(f"steps = {steps}", steps)
    points = [
        StepsPoint(steps, gap, measure(by_steps[gap, steps], timeline))
        for gap, steps in sorted(by_steps)
    ]
    evaluation = Results(timeline, models, baselines).summarise(protocol, points)
    evaluation.als = als[best["als"]].summary if als else None
    evaluation.files = {method: file.summary for method, file in files.items()}
    evaluation.neighbours = neighbours
    evaluation.signals = signals
    if "dislike" in signals:
        new_model = partial(_make_model, settings)
        evaluation.dislikes = compare_dislikes(events, new_model, options.queries)
    order = [describe_order(history.shuffled, timed)] if history.shuffled else []
    doubts = [f"Warning: {text}" for text in history.warnings]
    evaluation.notes = [*order, *write_notes(evaluation, options.als), *doubts]
    return evaluation


def _make_model(settings: Settings, steps: int | None = None) -> EdgeModel:
    options: dict[str, Any] = model_options(settings) | ({"steps": steps} if steps else {})
    return EdgeModel(**options)


def _make_als(timeline: Timeline, timed: bool, seed: int) -> dict[str, "NightlyAls"]:
    """Return a variant for each regularization, or none if the extra `als` is not installed."""
    try:
        from edgewake.worker.tools.evaluate.als import NightlyAls
    except ModuleNotFoundError:
        return {}
    return {
        f"als={value}": NightlyAls(timeline, timed, _refresh_every(timeline), value, seed)
        for value in ALS_REGULARIZATIONS
    }


def _refresh_every(timeline: Timeline) -> int:
    return max(len(timeline.events) // REFRESHES, 1)


def _best_variants(tried: dict[str, Ranks]) -> tuple[dict[str, Ranks], dict[str, str]]:
    """Of the variants named `METHOD=PARAMETER`, keep each method's best, and say which it was.

    The model gets no such hindsight. The ranks among unseen dst get a choice of their own.
    """
    variants = defaultdict(list)
    for name in tried:
        variants[name.partition("=")[0]].append(name)
    kept, best = {}, {}
    for method, names in variants.items():
        best[method] = max(names, key=lambda name: tried[name].mrr)
        on_unseen = max(names, key=lambda name: (tried[name].unseen or tried[name]).mrr)
        kept[method] = dataclasses.replace(tried[best[method]], unseen=tried[on_unseen].unseen)
    return kept, best


def sample_neighbours(model: EdgeModel, timeline: Timeline) -> list[Neighbourhood]:
    """Take dst from the most popular downwards, and find each one's nearest among all dst."""
    counts = np.bincount(timeline.dst, minlength=len(timeline.dst_nodes.ids)).tolist()
    events = Counter(dict(zip(timeline.dst_nodes.ids, counts, strict=True)))
    erased = {number for _, number in timeline.dst_nodes.erased}
    kept = {name for number, name in enumerate(timeline.dst_nodes.ids) if number not in erased}
    ids = sorted(kept.intersection(model.ids("dst")), key=lambda name: (-events[name], name))
    vectors = model.similarity_vectors(ids)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    units = vectors / np.maximum(lengths, np.finfo(np.float32).tiny)

    def around(row: int) -> Neighbourhood:
        cosines = units @ units[row]
        order = np.argsort(-cosines, kind="stable")
        nearest = [
            Neighbour(ids[other], events[ids[other]], float(cosines[other]))
            for other in order[order != row][:NEAREST]
        ]
        return Neighbourhood(ids[row], events[ids[row]], nearest)

    return [around(rank - 1) for rank in POPULARITY_RANKS if rank <= len(ids) > 1]


class Pair(NamedTuple):
    """An add and a dislike that a src made in a row, in either order, from the position `at`."""

    at: int
    src: str
    liked: str
    disliked: str


def find_pairs(events: Sequence[EdgeEvent]) -> list[Pair]:
    """List the pairs after the first tenth whose src and dst all had an add before, in order."""
    first_add: dict[tuple[str, str], int] = {}
    previous: dict[str, int] = {}
    pairs = []
    for at, event in enumerate(events):
        if event.op not in ("add", "dislike"):
            continue
        start, previous[event.src] = previous.get(event.src, 0), at
        other = events[start]
        if start > len(events) // 10 and other.op != event.op and other.dst != event.dst:
            nodes = ("src", event.src), ("dst", event.dst), ("dst", other.dst)
            if all(first_add.get(node, at) < start for node in nodes):
                liked, disliked = (event, other) if event.op == "add" else (other, event)
                pairs.append(Pair(start, event.src, liked.dst, disliked.dst))
        if event.op == "add":
            first_add.setdefault(("src", event.src), at)
            first_add.setdefault(("dst", event.dst), at)
    return sorted(pairs)


def compare_dislikes(
    events: Sequence[EdgeEvent], new_model: Callable[[], EdgeModel], most_pairs: int
) -> Dislikes | None:
    """See whether the model tells what a src will like from what it will dislike.

    It scores evenly spaced pairs before either event is learned. None if there is no pair.
    """
    pairs = find_pairs(events)
    if not (pairs := pairs[:: len(pairs) // most_pairs + 1]):
        return None
    wins, plain = (_wins(new_model(), events, pairs, signals) for signals in (True, False))
    error = (wins - plain).std() / len(pairs) ** 0.5
    return Dislikes(len(pairs), float(wins.mean()), float(plain.mean()), float(error))


def _wins(
    model: EdgeModel, events: Sequence[EdgeEvent], pairs: list[Pair], signals: bool
) -> NDArray[np.float64]:
    """A tie counts half."""
    leads, learned = [], 0
    for at, src, *dst in pairs:
        teach(model, events[learned:at] if signals else without_signals(events[learned:at]))
        learned = at
        liked, disliked = model.scores(src, dst)
        leads.append(liked - disliked)
    wins: NDArray[np.float64] = (np.sign(leads, dtype=np.float64) + 1) / 2
    return wins
