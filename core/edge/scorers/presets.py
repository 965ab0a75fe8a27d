"""The presets: which learner runs, and what the engine must know of it."""

from typing import NamedTuple

from edgewake.core.edge.scorers import dispatch as learner
from edgewake.core.edge.scorers import paper
from edgewake.core.edge.scorers.default import layout
from edgewake.core.edge.scorers.default import mixing as blend


class Preset(NamedTuple):
    """A learner and its sizes."""

    learner: int
    dim: int  # of a published vector
    width: int  # of a row
    pool: int
    steps: int
    gap_steps: int
    tau: float = 0.005
    constants: tuple[float, ...] = ()
    state: tuple[float, ...] = ()  # as it starts
    eager: bool = False  # `observe` takes the event's first step
    decays: bool = False  # dst vectors change with the count of events
    twins: bool = False  # a src's vector reads the row of the dst with its id
    uniform: bool = False  # for comparisons: draw edges uniformly, without the tree
    # How a group merges changes to a dst's row: see `merge`.
    settle: float = 50.0  # about how many edits make a row forget where it started
    counts: slice = slice(0)  # columns whose changes always add up
    latest: slice = slice(0)  # columns that the last writer sets


PAPER = Preset(learner.PAPER, dim=paper.DIM, width=paper.DIM, pool=paper.POOL, steps=3, gap_steps=7)

DEFAULT = Preset(
    learner.DEFAULT,
    dim=layout.DIM,
    width=layout.WIDTH,
    pool=layout.POOL,
    steps=2,
    gap_steps=3,
    constants=layout.Tuning(),
    state=blend.first_state(),
    eager=True,
    decays=True,
    twins=True,
    counts=slice(layout.COUNT, layout.CODE),
    latest=slice(layout.CODE, layout.DST_WIDTH),
)

PRESETS = {"default": DEFAULT, "paper": PAPER}
