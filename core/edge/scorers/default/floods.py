"""The flood guard. A basket or a spree is some hundred events; a flood goes on."""

import math
from typing import Any

from edgewake.core.edge.scorers.default.layout import WRAP, src_fields, tuning_fields
from edgewake.core.edge.scorers.scorer_arrays import Scorer, embedding_dim
from edgewake.core.native.jit import routine

PACE_EVENTS = 20_000  # a src's pace is its events among about this many of the latest


@routine
def events_since(s: Scorer, user: Any) -> int:
    """Count the events since a src's previous one."""
    return int((s.clock.scalars[0].stamp - int(user.paced_at)) % WRAP)


@routine
def _pace(s: Scorer, user: Any) -> float:
    return float(user.pace * math.exp(-events_since(s, user) / PACE_EVENTS))


@routine
def count_pace(s: Scorer, user: Any, weight: float) -> None:
    user.pace, user.paced_at = _pace(s, user) + min(weight, 1), s.clock.scalars[0].stamp % WRAP


@routine
def influence_of(s: Scorer, src: int) -> float:
    """Return min(1, (1000 / pace) ** 2): how much a src's event counts in all that src share."""
    user = src_fields(s.nodes.rows[src], embedding_dim(s))
    allowed = tuning_fields(s.constants, 0).flood_events
    return 1.0 if user.pace <= allowed else float(min(1.0, allowed / _pace(s, user)) ** 2)
