"""Takes the id hashes of erased nodes out of every list.

No edge leads to a related dst or a sender, so a sweep must visit all rows, and it runs in slices.
When it reaches a row must have no bearing on what is learned. So while a hash is pending, a row is
cleared before its lists are read, and the sweep is finished before that hash is listed anew.

A pending key is the hash of a dst, or minus that of a sender: an erased src may share its id with
a dst that stays.
"""

from typing import Any

from edgewake.core.edge.graph.dirty import mark, owe
from edgewake.core.edge.graph.nodes import DST, SRC
from edgewake.core.edge.scorers.base import Scorer, embedding_dim
from edgewake.core.edge.scorers.default.declaration import (
    LISTED,
    MOST_NAMED,
    RELATED,
    SENDERS,
    dst_fields,
    src_fields,
)
from edgewake.core.edge.scorers.default.naming import id_hash_of, take_out
from edgewake.core.native.jit import inline_routine, routine
from edgewake.core.native.structs import Array


@inline_routine
def _cell_of(cells: Array, key: int) -> int:
    cell = key & len(cells) - 1
    while cells[cell] and cells[cell] != key:
        cell = cell + 1 & len(cells) - 1
    return cell


@inline_routine
def is_pending(s: Scorer, key: int) -> bool:
    return bool(key and s.erased.cells[_cell_of(s.erased.cells, key)])


@routine
def _any_pending(s: Scorer, hashes: Array, sign: int) -> bool:
    found = False
    for id_hash in hashes:
        found |= is_pending(s, sign * id_hash)
    return found


@routine
def _take_out_pending(s: Scorer, hashes: Array, numbers: Array) -> None:
    for i in range(len(hashes) - 1, -1, -1):
        if is_pending(s, hashes[i]):
            take_out(hashes, numbers, hashes[i])


@routine
def clear_src(s: Scorer, user: Any) -> None:
    """Clear a src's fields, which the caller has marked."""
    _take_out_pending(s, user.recent, user.recent_weights)
    _take_out_pending(s, user.disliked, user.penalties)
    for i in range(LISTED):
        if is_pending(s, user.listed[i]):
            user.listed[i], user.listed_weights[i], user.listed_kinds[i] = 0, 0, 0
            if i < MOST_NAMED:
                user.named_weights[i] = 0
    if is_pending(s, user.removed):
        user.removed = 0


@routine
def _clear(s: Scorer, slot: int) -> None:
    node, row = s.nodes.info[slot], s.nodes.rows[slot]
    if node.role == SRC:
        user = src_fields(row, embedding_dim(s))
        found = _any_pending(s, user.recent, 1) | _any_pending(s, user.listed, 1)
        if found or _any_pending(s, user.disliked, 1) or is_pending(s, user.removed):
            owe(s.dirty, slot)
            clear_src(s, user)
        return
    item = dst_fields(row, embedding_dim(s))
    for i in range(RELATED):
        if is_pending(s, item.related[i]):
            owe(s.dirty, slot)
            item.related[i], item.relatedness[i] = 0, 0
    for i in range(SENDERS):
        if is_pending(s, -item.senders[i]):
            mark(s.dirty, slot)
            item.senders[i] = 0
            if node.twin >= 0:
                owe(s.dirty, node.twin)


@inline_routine
def clear(s: Scorer, slot: int) -> None:
    """Take the pending hashes out of a node's lists. The slot may be -1."""
    if s.erased.scalars[0].count and slot >= 0:
        _clear(s, slot)


@routine
def _drop_keys(s: Scorer, count: int) -> None:
    """Forget the oldest pending keys, and begin the next pass."""
    erased, now = s.erased, s.erased.scalars[0]
    for i in range(len(erased.cells)):
        erased.cells[i] = 0
    for i in range(now.count):
        erased.keys[i] = key = erased.keys[i + count] if i + count < now.count else 0
        erased.cells[_cell_of(erased.cells, key)] = key
    now.count, now.cursor = now.count - count, 0


@routine
def sweep(s: Scorer, visits: int, changes: int) -> None:
    """Go on, until so many slots are visited or so many nodes have become dirty."""
    now, dirty = s.erased.scalars[0], s.dirty.scalars[0]
    if now.cursor == 0:
        now.covered = now.count
    stop, most = min(now.cursor + visits, len(s.nodes.info)), dirty.count + changes
    while now.cursor < stop and dirty.count < most:
        if s.nodes.info[now.cursor].alive:
            _clear(s, now.cursor)
        now.cursor += 1
    if now.cursor == len(s.nodes.info):
        _drop_keys(s, now.covered)


@routine
def finish_sweep(s: Scorer) -> None:
    s.erased.scalars[0].cursor = 0
    sweep(s, len(s.nodes.info), len(s.nodes.info) + 1)


@inline_routine
def before_listing(s: Scorer, key: int) -> None:
    """Let a node that returns be told from the one that was erased."""
    if s.erased.scalars[0].count and is_pending(s, key):
        finish_sweep(s)


@routine
def add_key(s: Scorer, key: int) -> None:
    erased, now = s.erased, s.erased.scalars[0]
    if now.count == len(erased.keys):
        finish_sweep(s)
    erased.keys[now.count] = erased.cells[_cell_of(erased.cells, key)] = key
    now.count += 1


@routine
def note_erasure(s: Scorer, role: int, key: int) -> None:
    """Make a node's hash pending. `key` is the hash of its id."""
    add_key(s, -id_hash_of(s, key))
    if role == DST:
        add_key(s, id_hash_of(s, key))
