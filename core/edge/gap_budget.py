"""The steps that may be taken in gaps. Only events add to the budget, and it has a cap."""

from dataclasses import dataclass

import numpy as np

from edgewake.core.native.jit import inline_routine, lean_kernel
from edgewake.core.native.structs import Array, Struct

BUDGET_EVENTS = 1000  # the budget holds the steps of at most this many events

_SCALARS = np.dtype([("gap_steps", "i8"), ("left", "i8")])


@dataclass(eq=False)
class GapBudget(Struct):
    scalars: Array


def new_budget() -> GapBudget:
    return GapBudget(np.zeros(1, _SCALARS))


@inline_routine
def _full_budget(budget: GapBudget) -> int:
    return int(BUDGET_EVENTS * budget.scalars[0].gap_steps)


@inline_routine
def is_full(budget: GapBudget) -> bool:
    return bool(budget.scalars[0].left >= _full_budget(budget))


@inline_routine
def refill(budget: GapBudget) -> None:
    """Add the steps of one event."""
    steps = budget.scalars[0]
    steps.left = min(steps.left + steps.gap_steps, _full_budget(budget))


@lean_kernel
def restore_budget(budget: GapBudget, left: int) -> None:
    """Take a stored budget, which may date from a larger `gap_steps`."""
    budget.scalars[0].left = min(left, _full_budget(budget))
