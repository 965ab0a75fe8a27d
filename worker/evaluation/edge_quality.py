"""Evaluates the worker's own edge model, beside the baselines and staler copies of itself."""

from collections.abc import Sequence
from typing import Any

from rich.progress import Progress

from edgewake.core import EdgeModel
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent
from edgewake.schemas.settings import Settings
from edgewake.worker.evaluation.baselines import TRENDING_HALF_LIVES
from edgewake.worker.evaluation.figures import Evaluation, Protocol, Results, StepsPoint, measure
from edgewake.worker.evaluation.ranking import Placings, rank_baselines, rank_model
from edgewake.worker.evaluation.timeline import Timeline
from edgewake.worker.models.factory import edge_options

REFRESHES = 30  # as in the paper, which retrains after every 3.3% of the data
SWEPT_STEPS = (1, 2, 5, 10)


def evaluate_edges(
    settings: Settings, events: Sequence[EdgeEvent], queries: int, sweep: bool, progress: Progress
) -> Evaluation:
    """Run every method over the events. `sweep` adds runs at other floors of steps."""
    timeline = Timeline(events, settings.undirected, queries)
    if not timeline.queries:
        raise EdgewakeError(
            f"nothing to rank in {len(events):,} events: no sampled event after the first tenth "
            "adds an edge to a src that was seen before; give a longer file, or check `src`"
        )

    def rank(label: str, steps: int | None = None, gap: int = 0, refresh: int = 1) -> Placings:
        task = progress.add_task(label, total=len(timeline.queries))
        return rank_model(
            _make_model(settings, steps),
            timeline,
            gap_steps=gap,
            refresh=refresh,
            advance=lambda done: progress.advance(task, done),
        )

    half_life, baselines = _best_trending(rank_baselines(timeline))
    protocol = _describe(settings, timeline, half_life)
    placings = {"model": rank("model")}
    by_steps = [StepsPoint(protocol.steps, 0, measure(placings["model"]))]
    if protocol.gap_steps:
        placings["model+gaps"] = rank("model+gaps", gap=protocol.gap_steps)
        quality = measure(placings["model+gaps"])
        by_steps.append(StepsPoint(protocol.steps, protocol.gap_steps, quality))
    placings["refreshed"] = rank("refreshed", refresh=protocol.refresh_every)
    placings["frozen"] = rank("frozen", refresh=len(events))
    for steps in SWEPT_STEPS:
        if sweep and steps != protocol.steps:
            by_steps.append(StepsPoint(steps, 0, measure(rank(f"steps = {steps}", steps))))
    by_steps.sort(key=lambda point: (point.gap_steps, point.steps))
    return Results(timeline, placings | baselines).summarise(protocol, by_steps)


def _make_model(settings: Settings, steps: int | None = None) -> EdgeModel:
    options: dict[str, Any] = edge_options(settings) | ({"steps": steps} if steps else {})
    return EdgeModel(undirected=settings.undirected, **options)


def _best_trending(baselines: dict[str, Placings]) -> tuple[int, dict[str, Placings]]:
    """Keep the half-life that did best, a hindsight that the model does not get."""
    trending = {life: baselines.pop(f"trending-{life}") for life in TRENDING_HALF_LIVES}
    best = max(trending, key=lambda life: trending[life].mrr)
    return best, {"trending": trending[best]} | baselines


def _describe(settings: Settings, timeline: Timeline, half_life: int) -> Protocol:
    model = _make_model(settings)
    return Protocol(
        events=len(timeline.events),
        warm_up=timeline.warm_up,
        src=len(timeline.src_nodes.ids),
        dst=len(timeline.dst_nodes.ids),
        repeats=timeline.repeats,
        hides_seen=timeline.hides_seen,
        trending_half_life=half_life,
        refresh_every=max(len(timeline.events) // REFRESHES, 1),
        preset=settings.preset,
        seed=settings.seed,
        steps=model.steps,
        gap_steps=model.gap_steps,
    )
