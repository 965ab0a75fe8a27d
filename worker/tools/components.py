"""What an analyst reads of a tensor's factors: its components, and the ids that are not rare."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import click
import msgspec
import numpy as np
from numpy.typing import NDArray

from edgewake.core.tensor.words import TEXT_MODES
from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.mapping import WEEKDAYS
from edgewake.worker.serving.index import Table
from edgewake.worker.tools.terminal import print_table

TOP = 5
FAINT = 0.02  # of the largest loading in a mode; smaller ones say little of the component
LEAST_SHARE = 1e-6  # of the fit. A weaker component is rounding, or has only just started
RARE_SHARE, RARE_TAIL = 3e-4, 0.2
TIMES = {"hour": [str(hour) for hour in range(24)], "weekday": list(WEEKDAYS)}

top_option = click.option(
    "--top",
    type=click.IntRange(1),
    default=TOP,
    show_default=True,
    help="How many ids to show for each mode of a tensor's component.",
)


class Factor(NamedTuple):
    """One mode's ids, and their vectors."""

    ids: Sequence[str]
    rows: NDArray[np.floating]


class Component(msgspec.Struct):
    """A place in the vectors. Field names are JSON keys.

    `share` is its part of the model's fit, and `strength` its norm. An id's loading is its share
    of the component's tuples. Signs are moved between modes so that most loadings are positive.
    """

    component: int
    share: float
    strength: float
    top: dict[str, list[str]]
    loadings: dict[str, list[float]]
    profiles: dict[str, dict[str, float]]  # for a mode of hours or weekdays, all loadings in order


def factors_in(tables: Mapping[str, Table], modes: Sequence[str]) -> dict[str, Factor]:
    """Put published tables in the order of `modes`. With none, the tensor is one of texts."""
    if empty := [mode for mode in modes or TEXT_MODES if mode not in tables]:
        raise EdgewakeError(f"no vector is published in the mode {empty[0]}")
    return {mode: Factor(tables[mode].ids, tables[mode].rows) for mode in modes or TEXT_MODES}


def find_components(factors: Mapping[str, Factor], top: int = TOP) -> list[Component]:
    """Describe the components, largest share first, each by its most distinctive ids."""
    rows = {mode: factor.rows.astype(np.float64) for mode, factor in factors.items()}
    product = np.prod([one.T @ one for one in rows.values()], axis=0)
    # At a least-squares fit <X, model> = |model|^2, so the parts of that are those of the fit.
    shares = product.sum(axis=1) / (product.sum() or 1)
    places = [at for at in np.argsort(-shares).tolist() if abs(shares[at]) >= LEAST_SHARE]
    found = [
        Component(at, shares[at].item(), product[at, at].item() ** 0.5, {}, {}, {}) for at in places
    ]
    for mode, factor in factors.items():
        columns = rows[mode][:, places]
        signs = np.where(columns.sum(axis=0) < 0, -1, 1)
        loadings = columns * signs / np.abs(columns).sum(axis=0)
        # An id counts by its loading, and by how much of its loadings this one component has.
        positive = loadings.clip(0)
        scores = positive**2 / np.maximum(positive.sum(axis=1, keepdims=True), 1e-300)
        for component, sign, own, score in zip(found, signs, loadings.T, scores.T, strict=True):
            shown = np.flatnonzero(own >= FAINT * own.max())
            best = shown[np.argsort(-score[shown], kind="stable")[:top]]
            component.strength *= int(sign)
            component.top[mode] = [factor.ids[at] for at in best]
            component.loadings[mode] = own[best].tolist()
            if set(factor.ids) <= set(times := TIMES.get(mode, ())):
                by_id = dict(zip(factor.ids, own.tolist(), strict=True))
                component.profiles[mode] = {id: by_id.get(id, 0.0) for id in times}
    return found


def percent(share: float) -> str:
    """Show whole percents, or a small share's first digit."""
    return f"{share:.0%}" if abs(share) >= 0.0095 else f"{100 * share:.1g}%"


def print_components(components: Sequence[Component]) -> None:
    def cell(one: Component, mode: str) -> str:
        pairs = zip(one.top[mode], one.loadings[mode], strict=True)
        return ", ".join(f"{id} ({percent(loading)})" for id, loading in pairs)

    modes = list(components[0].top) if components else []
    rows = [
        (one.component, percent(one.share), *(cell(one, mode) for mode in modes))
        for one in components
    ]
    title = "Each component's share of the fit, and its most distinctive ids with their loadings"
    print_table(title, ("", "share", *modes), rows)


def common_ids(factors: Mapping[str, Factor], mode: str) -> list[str]:
    """Leave out the ids whose few tuples give their vectors a direction by chance.

    An id's size is the norm of its slice of the model, which cannot pass its share of the tuples
    by much. A rare one has under `RARE_SHARE` of all sizes, and lies in their last `RARE_TAIL`.
    """
    rows = factors[mode].rows.astype(np.float64)
    others = (one.rows.astype(np.float64) for name, one in factors.items() if name != mode)
    product = np.prod([other.T @ other for other in others], axis=0)
    sizes = np.sqrt(np.vecdot(rows @ product, rows).clip(0))
    rising = np.sort(sizes)
    past_tail = rising[np.cumsum(rising).searchsorted(RARE_TAIL * sizes.sum())]
    common = (sizes >= min(past_tail, RARE_SHARE * sizes.sum())) & (sizes > 0)
    return [factors[mode].ids[at] for at in np.flatnonzero(common).tolist()]
