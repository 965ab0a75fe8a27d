"""The presets: which scorer runs, and what the engine must know of it."""

from typing import NamedTuple

from edgewake.core.edge.scorers import dispatch, paper
from edgewake.core.edge.scorers.default import layout, mixing


class Preset(NamedTuple):
    """A scorer and its sizes."""

    scorer: int
    dim: int  # of a published vector
    embedding_dim: int  # its leading numbers that SGD learns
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
    memory_edits: float = 50.0  # about how many edits make a row forget where it started
    counts: slice = slice(0)  # columns whose changes always add up
    latest: slice = slice(0)  # columns that the last writer sets


PAPER = Preset(
    dispatch.PAPER,
    dim=paper.DIM,
    embedding_dim=paper.DIM,
    width=paper.DIM,
    pool=paper.POOL,
    steps=3,
    gap_steps=7,
)

DEFAULT = Preset(
    dispatch.DEFAULT,
    dim=layout.DIM,
    embedding_dim=layout.EMBEDDING_DIM,
    width=layout.WIDTH,
    pool=layout.POOL,
    steps=2,
    gap_steps=3,
    constants=layout.Tuning(),
    state=mixing.first_state(),
    eager=True,
    decays=True,
    twins=True,
    counts=slice(layout.COUNT, layout.ID_HASH),
    latest=slice(layout.ID_HASH, layout.DST_WIDTH),
)

PRESETS = {"default": DEFAULT, "paper": PAPER}
