"""Gives events to a model through the library's methods, as a worker would apply them."""

import itertools
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from edgewake.core import EdgeModel
from edgewake.schemas.events import EdgeEvent

GAP_EVERY = 20  # events between two gaps, as in a worker that is caught up
SIGNALS = ("dislike", "tag", "merge")


def teach(model: EdgeModel, events: Sequence[EdgeEvent], gap_steps: int = 0) -> None:
    """Each event is followed by `gap_steps` of gap training."""
    if not gap_steps:
        _apply(model, events)
        return
    for start in range(0, len(events), GAP_EVERY):
        batch = events[start : start + GAP_EVERY]
        _apply(model, batch)
        model.train(gap_steps * len(batch))


def count_signals(events: Sequence[EdgeEvent]) -> dict[str, int]:
    """Count those that occur. An `add` with tags counts as a `tag`."""
    counts: Counter[str] = Counter("tag" if event.tags else event.op for event in events)
    return {op: counts[op] for op in SIGNALS if counts[op]}


def without_signals(events: Sequence[EdgeEvent]) -> list[EdgeEvent]:
    return [replace(event, tags=()) for event in events if event.op not in SIGNALS]


def _apply(model: EdgeModel, events: Sequence[EdgeEvent]) -> None:
    for op, group in itertools.groupby(events, attrgetter("op")):
        run = list(group)
        src, dst, ts = [e.src for e in run], [e.dst for e in run], [e.ts for e in run]
        weight, tags = [e.weight for e in run], [e.tags for e in run]
        if op == "add" and any(tags):
            model.learn(src, dst, ts, weight, tags)
        elif op == "add":
            model.learn(src, dst, ts, weight)
        elif op == "remove":
            model.remove(src, dst, ts)
        elif op == "dislike":
            model.dislike(src, dst, ts, weight)
        elif op == "tag":
            model.tag(dst, tags, ts)
        elif op == "merge":
            model.merge(src, dst, ts)
        else:
            for event in run:
                model.erase("src" if event.src else "dst", [event.src or event.dst])
