"""The presets: which scorer runs, and what the engine must know of it."""

from numbers import Integral
from typing import NamedTuple

from edgewake.core.edge.scorers import dispatch, paper
from edgewake.core.edge.scorers.default import layout, mixing, observing


class Preset(NamedTuple):
    """A scorer and its sizes."""

    scorer: int
    dim: int  # of a published vector
    embedding_dim: int  # the leading numbers, of a vector and of a row, that SGD learns
    src_width: int  # of a row
    dst_width: int
    pool: int
    steps: int
    gap_steps: int
    tau: float = 0.005
    constants: tuple[float, ...] = ()
    state: tuple[float, ...] = ()  # as it starts
    eager: bool = False  # `observe` takes the event's first step
    decays: bool = False  # dst vectors change with the count of events
    twin_columns: tuple[slice, ...] = ()  # what a src's vector reads of the dst with its id
    uniform: bool = False  # for comparisons: draw edges uniformly, without the tree
    mean_weight_cap: float = 0.0  # if set, an edge keeps its mean capped weight, not its latest
    # How a group merges changes to a dst's row: see `merge`.
    memory_edits: float = 50.0  # about how many edits make an embedding forget where it started
    term: slice = slice(0)  # columns that hold a term of the embedding, and are merged as it is
    counts: slice = slice(0)  # columns whose changes always add up
    latest: tuple[slice, ...] = ()  # groups of columns, each of which its last writer sets

    @property
    def twins(self) -> bool:
        return bool(self.twin_columns)


PAPER = Preset(
    dispatch.PAPER,
    dim=paper.DIM,
    embedding_dim=paper.DIM,
    src_width=paper.DIM,
    dst_width=paper.DIM,
    pool=paper.POOL,
    steps=3,
    gap_steps=7,
)


def default_preset(dim: int = layout.DIM) -> Preset:
    size = dim // 4
    return Preset(
        dispatch.DEFAULT,
        dim=dim,
        embedding_dim=size,
        src_width=2 * size + layout.SRC_NUMBERS,
        dst_width=2 * size + layout.DST_NUMBERS,
        pool=layout.POOL,
        steps=2,
        gap_steps=3,
        constants=layout.Tuning(),
        state=tuple(mixing.first_state().view("f8").tolist()),
        eager=True,
        decays=True,
        twin_columns=(
            layout.dst_columns(size, "id_hash", "id_hash"),
            layout.dst_columns(size, "serials", "senders"),
        ),
        mean_weight_cap=observing.MAX_WEIGHT,
        term=slice(size + layout.DST_NUMBERS, 2 * size + layout.DST_NUMBERS),
        counts=layout.dst_columns(size, "squares", "counts"),
        latest=(
            layout.dst_columns(size, "tags", "tags"),
            layout.dst_columns(size, "successors", "all_successions"),
            layout.dst_columns(size, "serials", "senders"),
        ),
    )


DEFAULT = default_preset()


def find_preset(name: str, dim: int | None) -> Preset:
    """Raises ValueError for an unknown name, or a `dim` that the preset cannot have."""
    if name not in ("default", "paper"):
        raise ValueError(f"preset must be one of default, paper, not {name!r}")
    if name == "paper":
        if dim not in (None, PAPER.dim):
            raise ValueError(f"the preset paper has a dim of {PAPER.dim}, not {dim!r}")
        return PAPER
    if dim is None:
        return DEFAULT
    if not isinstance(dim, Integral) or dim not in layout.DIMS:
        raise ValueError(f"dim must be a multiple of 32 from 64 to 1024, not {dim!r}")
    return default_preset(int(dim))
