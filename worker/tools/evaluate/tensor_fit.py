"""How well the tensor model fits events that it has not learned."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from edgewake.core import TensorModel
from edgewake.core.tensor.factors import Matrix
from edgewake.core.tensor.fit import Numbering, Tensor, explained, summed, values_at
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import Event, is_erasure
from edgewake.schemas.settings import Settings
from edgewake.worker.model import model_options
from edgewake.worker.tools.components import TOP, Component, Factor, find_components

HELD_OUT = 0.1
FEWEST_EVENTS = 20
PARTS = ("learned", "random", "latest")


class TensorFit(msgspec.Struct):
    """All that `edgewake evaluate` found of a tensor; its JSON output is this, encoded.

    There is `structure` if the model beats the baseline on the random part, by more than twice
    `error`, the standard error of their gap.
    """

    rank: int
    learned_events: int
    learned_explained: float
    learned_baseline: float
    random_events: int
    random_explained: float
    random_baseline: float
    latest_events: int
    latest_explained: float
    latest_baseline: float
    error: float
    structure: bool
    components: list[Component]


def evaluate_tensor(settings: Settings, events: Sequence[Event], top: int = TOP) -> TensorFit:
    """Learn most events, and say what share of the others' tensor the model explains.

    The `latest` tenth is held out, and so is a `random` tenth of the events before it.
    """
    events = sorted(events, key=lambda event: event.ts)
    adds = np.flatnonzero([not is_erasure(event) for event in events])
    if len(adds) < FEWEST_EVENTS:
        raise EdgewakeError(f"evaluating needs {FEWEST_EVENTS} events, and there are {len(adds)}")
    earlier, latest = np.split(adds, [round(len(adds) * (1 - HELD_OUT))])
    hidden = np.random.default_rng(settings.seed).permutation(len(earlier)) < HELD_OUT * len(
        earlier
    )
    parts = dict(zip(PARTS, (earlier[~hidden], earlier[hidden], latest), strict=True))
    model = TensorModel(**model_options(settings))
    taught = np.delete(np.arange(len(events)), [*parts["random"], *latest])  # erasures too
    model.apply([events[at] for at in taught])

    numbering = Numbering(model)
    entries = {name: numbering.entries([events[at] for at in part]) for name, part in parts.items()}
    if not all(len(one.values) for one in entries.values()):
        raise EdgewakeError("too few texts have three words to hold some out; check `text`")
    factors, learned = numbering.factors(), entries["learned"]
    margins = [
        np.bincount(places, learned.values, len(factor))[:, None].astype(np.float64)
        for places, factor in zip(learned.places, factors, strict=True)
    ]
    figures: dict[str, Any] = {}
    for name, tensor in zip(parts, map(summed, entries.values()), strict=True):
        figures[f"{name}_events"] = len(parts[name])
        figures[f"{name}_explained"] = explained(tensor, factors)
        figures[f"{name}_baseline"] = explained(tensor, margins)
    error = _error_of_gap(entries["random"], factors, margins)
    by_mode = dict(zip(model.modes, map(Factor, numbering.ids(), factors), strict=True))
    return TensorFit(
        rank=settings.rank,
        error=error,
        structure=figures["random_explained"] > max(figures["random_baseline"], 0) + 2 * error,
        components=find_components(by_mode, top),
        **figures,
    )


def _error_of_gap(entries: Tensor, one: Sequence[Matrix], other: Sequence[Matrix]) -> float:
    """Two models' fits differ by a constant and the mean, over the entries, of twice their gap."""
    gaps = 2 * (values_at(entries.places, one) - values_at(entries.places, other))
    cells = summed(entries).values
    return float(np.linalg.norm(entries.values * (gaps - entries.values @ gaps)) / (cells @ cells))
