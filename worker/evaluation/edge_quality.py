"""Evaluates the worker's own edge model, beside the baselines and staler copies of itself."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.progress import Progress

from edgewake.core import EdgeModel
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent
from edgewake.schemas.settings import Settings
from edgewake.worker.evaluation.baselines import Recommender
from edgewake.worker.evaluation.dislike_pairs import compare_dislikes
from edgewake.worker.evaluation.figures import Evaluation, Protocol, StepsPoint
from edgewake.worker.evaluation.neighbours import sample_neighbours
from edgewake.worker.evaluation.notes import write_notes
from edgewake.worker.evaluation.ranking import Ranks, rank_baselines, rank_model
from edgewake.worker.evaluation.summarising import Results, measure
from edgewake.worker.evaluation.teaching import count_signals
from edgewake.worker.evaluation.timeline import Timeline, shuffle_coarse_times
from edgewake.worker.evaluation.user_baseline import UserBaseline
from edgewake.worker.models.factory import edge_options

if TYPE_CHECKING:
    from edgewake.worker.evaluation.als import NightlyAls

REFRESHES = 30  # as in the paper, which retrains after every 3.3% of the data
SWEPT_STEPS = (1, 2, 5, 10)
ALS_REGULARIZATIONS = (3, 30, 100)  # no one value suits both habits and wide catalogues


class Options(NamedTuple):
    queries: int
    unseen_only: bool
    als: bool
    baseline_files: Sequence[Path]
    sweep: bool  # whether to run the model at other floors of steps too


def evaluate_edges(
    settings: Settings,
    events: Sequence[EdgeEvent],
    timed: bool,
    options: Options,
    progress: Progress,
) -> Evaluation:
    """Run every method over the events, which are in time order."""
    events, shuffled = shuffle_coarse_times(events)
    timeline = Timeline(events, settings.undirected, options.queries, options.unseen_only)
    if not timeline.queries:
        raise EdgewakeError(
            f"nothing to rank in {len(events):,} events: no sampled event after the first tenth "
            f"adds {'a new' if options.unseen_only else 'an'} edge to a src that was seen at an "
            "earlier time; give a longer file, or check `src_field` and `ts_field`"
        )

    def track(label: str) -> Callable[[int], None]:
        task = progress.add_task(label, total=len(timeline.queries))
        return lambda done: progress.advance(task, done)

    files = {
        "yours" if number == 1 else f"yours-{number}": UserBaseline(path, timeline, settings, timed)
        for number, path in enumerate(options.baseline_files, 1)
    }
    als = _make_als(timeline, timed, settings.seed) if options.als else {}
    recommenders: dict[str, Recommender] = {**als, **files}
    tried = rank_baselines(timeline, recommenders, track("baselines"))
    baselines, best = _best_variants(tried)

    model = _make_model(settings)
    protocol = Protocol(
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
        shuffled_events=shuffled,
    )
    models = {"model": rank_model(model, timeline, advance=track("model"))}
    neighbours = sample_neighbours(model, timeline)
    del model  # so that one model at a time is in memory

    def rank(label: str, steps: int | None = None, **how: Any) -> Ranks:
        return rank_model(_make_model(settings, steps), timeline, advance=track(label), **how)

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
    evaluation.als = als[best["als"]].summary() if als else None
    evaluation.files = {method: file.summary() for method, file in files.items()}
    evaluation.neighbours = neighbours
    evaluation.signals = signals
    if "dislike" in signals:
        evaluation.dislikes = compare_dislikes(
            events, lambda: _make_model(settings), options.queries
        )
    evaluation.notes = write_notes(evaluation, options.als)
    return evaluation


def _make_model(settings: Settings, steps: int | None = None) -> EdgeModel:
    options: dict[str, Any] = edge_options(settings) | ({"steps": steps} if steps else {})
    return EdgeModel(undirected=settings.undirected, **options)


def _make_als(timeline: Timeline, timed: bool, seed: int) -> dict[str, "NightlyAls"]:
    """Return a variant for each regularization, or none if the extra `als` is not installed."""
    try:
        from edgewake.worker.evaluation.als import NightlyAls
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
