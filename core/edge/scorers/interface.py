"""What the engine asks of a scorer. Each routine hands on to the preset's own.

A scorer owns the meaning of rows, and of its own arrays in `Scorer`. It gets a row through `edit`
or `train` before it writes to it, and keeps every number finite.
"""

from numbers import Integral
from typing import Any

from edgewake.core.edge.scorers import paper
from edgewake.core.edge.scorers.base import DEFAULT, PAPER, Preset, Scorer
from edgewake.core.edge.scorers.default import (
    candidates,
    declaration,
    embeddings,
    erased,
    lists,
    naming,
    observing,
    vectors,
    weights,
)
from edgewake.core.native.jit import lean_kernel, routine
from edgewake.core.native.structs import Array


def find_preset(name: str, dim: int | None) -> Preset:
    """Raises ValueError for an unknown name, or a `dim` that the preset cannot have."""
    if name not in ("default", "paper"):
        raise ValueError(f"preset must be one of default, paper, not {name!r}")
    if name == "paper":
        if dim not in (None, paper.DIM):
            raise ValueError(f"the preset paper has a dim of {paper.DIM}, not {dim!r}")
        return paper.PRESET
    if dim is not None and not (isinstance(dim, Integral) and dim in declaration.DIMS):
        raise ValueError(f"dim must be a multiple of 32 from 64 to 1024, not {dim!r}")
    return declaration.preset(int(dim or declaration.DIM))


@routine
def first_row(s: Scorer, slot: int, key: int) -> None:
    """Fill a new node's row, which is zero, from the seed and `key`, the hash of its id."""
    if s.scalars[0].kind == PAPER:
        paper.first_row(s, slot, key)
    else:
        observing.first_row(s, slot, key)


def rebuild_index(s: Scorer) -> None:
    """Called whenever slots were freed or added."""
    if s.scalars["kind"][0] == DEFAULT:
        naming.rebuild_index(s)


def finish_load(s: Scorer, upgraded: Array, erased_keys: Array) -> None:
    """Work out what is not stored, once the rows are in today's layout and the edges are back.

    The dst `upgraded` had an earlier layout, and `erased_keys` were pending in `s.erased`.
    """
    rebuild_index(s)
    if s.scalars["kind"][0] == DEFAULT:
        candidates.relate_by_edges(s, upgraded)
    _add_keys(s, erased_keys)


@lean_kernel
def _add_keys(s: Scorer, keys: Array) -> None:
    for key in keys:
        erased.add_key(s, key)


@routine
def note_erasure(s: Scorer, role: int, key: int) -> None:
    """Have a node, whose id hashes to `key`, leave every row by the end of a sweep."""
    if s.scalars[0].kind == DEFAULT:
        erased.note_erasure(s, role, key)


@lean_kernel
def note_erasures(s: Scorer, roles: Array, keys: Array) -> None:
    for i in range(len(keys)):
        note_erasure(s, roles[i], keys[i])


@routine
def prepare_ends(s: Scorer, src: int, dst: int) -> None:
    """Called before any event, with -1 for an end that it lacks."""
    erased.clear(s, src)
    erased.clear(s, s.nodes.info[src].twin if src >= 0 else -1)
    erased.clear(s, dst)


@lean_kernel
def sweep_erased(s: Scorer, changes: int) -> None:
    """Take a slice of the sweep, which changes about so many nodes. Learning cannot tell when."""
    if s.erased.scalars[0].count:
        erased.sweep(s, 16 * changes, changes)


def finish_sweep(s: Scorer) -> None:
    while len(s.erased.pending()):
        sweep_erased(s, len(s.nodes.info) + 1)


@routine
def weigh(s: Scorer, src: int, dst: int, key: int, weight: float, ts: float) -> float:
    """Return the weight with which to add an edge. `key` is the hash of its dst's id.

    Neither end need be alive yet.
    """
    return weight if s.scalars[0].kind == PAPER else weights.weigh(s, src, dst, key, weight, ts)


@routine
def passes_time(s: Scorer, src: int, weight: float) -> bool:
    """Say whether an added edge advances the count of events. Its src may not be alive yet."""
    return bool(s.scalars[0].kind == PAPER or observing.passes_time(s, src, weight))


@routine
def predict(s: Scorer, src: int, dst: int, weight: float, ts: float) -> None:
    """Learn from an edge that is about to be added. Its ends may not be alive yet."""
    if s.scalars[0].kind == DEFAULT:
        observing.predict(s, src, dst, weight, ts)


@routine
def will_count(s: Scorer, src: int, key: int, weight: float, ts: float) -> bool:
    """Say whether `weigh` is sure to give a src's next event some weight."""
    return weight > 0 if s.scalars[0].kind == PAPER else weights.will_count(s, src, key, weight, ts)


@routine
def observe(s: Scorer, src: int, edge: Any, weight: float, superseded: bool) -> None:
    """Take note of an added edge, before its steps. This must age the dst up to now.

    If it is `superseded`, an add of some weight follows before anyone sees the src's vector.
    """
    if s.scalars[0].kind == PAPER:
        paper.observe(s, edge.dst)
    else:
        observing.observe(s, src, edge, weight, superseded)


@routine
def step(s: Scorer, src: int, dst: int, weight: float, target: float) -> None:
    """Train on one edge: towards 1, towards 0 as it is removed, or -1 if it is a dislike."""
    if s.scalars[0].kind == PAPER:
        paper.step(s, src, dst, weight, target)
    else:
        observing.step(s, src, dst, weight, target)


@lean_kernel
def observe_causes(s: Scorer, slots: Array, causes: Array) -> None:
    """Take the scorer's own causes for live dst at home. The preset `paper` has none."""
    for i in range(len(slots)):
        observing.observe_cause(s, slots[i], causes[i].kind, causes[i].amount, causes[i].other)


@routine
def src_vector(s: Scorer, row: Array, twin: Array, out: Array) -> None:
    """Write what is published for a src. `twin` is the row of the dst with its id, or empty."""
    if s.scalars[0].kind == PAPER:
        paper.vector(row, out)
    else:
        vectors.src_vector(s, row, twin, out)


@routine
def dst_vector(s: Scorer, row: Array, elapsed: int, out: Array) -> None:
    """Write what is published for a dst, `elapsed` events after its row was last aged."""
    if s.scalars[0].kind == PAPER:
        paper.vector(row, out)
    else:
        vectors.dst_vector(s, row, elapsed, out)


@lean_kernel
def write_scores(s: Scorer, src: int, slots: Array, out: Array) -> None:
    """Write a live src's exact score for each of `slots` that is a live dst, and leave the rest."""
    if s.scalars[0].kind == PAPER:
        paper.write_scores(s, src, slots, out)
    else:
        vectors.write_scores(s, src, observing.twin_row(s, src), slots, out)


@routine
def write_shortlist(s: Scorer, src: int, out: Array, end: int) -> int:
    """Write entries to `out` from `end` on, and return the new end. The preset must have lists."""
    return lists.write_shortlist(s, s.nodes.rows[src], observing.twin_row(s, src), out, end)


write_related, write_tags = lists.write_related, lists.write_tags
reads_senders = lists.reads_senders
repeat_share, related_distance = lists.repeat_share, lists.related_distance


def require_signals(s: Scorer) -> None:
    """Raise ValueError unless the scorer has dislikes, tags and merges, and so the calls below."""
    if s.scalars["kind"][0] == PAPER:
        raise ValueError("the preset paper has no dislikes, tags or merges")


observe_dislike, withdraw_dislike = observing.observe_dislike, observing.withdraw_dislike
has_tags, set_tags = embeddings.has_tags, embeddings.set_tags
find_tags, follow_tags = embeddings.find_tags, embeddings.follow_tags
combine_rows, relative_weight = observing.combine_rows, weights.relative_weight
