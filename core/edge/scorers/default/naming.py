"""How a row names a dst, short lists of such names, and the names that a src takes from its twin.

A row names a dst by its id's hash. That has 54 bits, and stands for a fixed vector of random signs,
which is part of the dst's vector. A src whose vector holds those signs scores that dst high, and
any other near zero.
"""

from typing import Any

import numpy as np

from edgewake.core.edge.graph.causes import note
from edgewake.core.edge.graph.dirty import edit
from edgewake.core.edge.graph.nodes import DST
from edgewake.core.edge.scorers.base import Scorer, embedding_dim
from edgewake.core.edge.scorers.default.declaration import (
    OLD_REPLY,
    OTHER_REPLY,
    REPLY,
    SELF,
    SENDERS,
    TAIL,
    WRAP,
    dst_fields,
)
from edgewake.core.edge.scorers.default.released import SENT_BY
from edgewake.core.native.jit import inline_routine, lean_kernel, routine
from edgewake.core.native.rng import scramble, scramble_pair
from edgewake.core.native.structs import Array

WORD = 43  # signs in one word of bits
MATCH = 3.0  # the dot product of a dst's signs with themselves, as a src holds them


@routine
def id_hash_of(s: Scorer, key: int) -> int:
    """Return the id hash for an id's 63-bit `key`, the same in both roles. It is never 0.

    24 bits lie in its lower half and 30 in its upper half, so each half is a finite float32.
    """
    bits = scramble_pair(s.scalars[0].seed, key)
    return int(1 + bits % (WRAP - 1) | bits >> 33 << 32)


@inline_routine
def sign_count(s: Scorer) -> int:
    return int(s.scalars[0].dim - embedding_dim(s) - TAIL)


@inline_routine
def sign_word(id_hash: int, word: int, signs: int) -> int:
    """Return signs `WORD * word` and on, of `signs` in all, as bits."""
    return scramble(id_hash + word * WRAP) & (1 << min(WORD, signs - WORD * word)) - 1


@routine
def add_signs(out: Array, id_hash: int, length: float) -> None:
    """Add a hash's vector of signs, scaled to a length."""
    step = np.float32(length / np.sqrt(len(out)))
    for word in range((len(out) + WORD - 1) // WORD):
        bits, part = sign_word(id_hash, word, len(out)), out[WORD * word : WORD * (word + 1)]
        for i in range(len(part)):
            part[i] += step * np.float32(2 * (bits >> i & 1) - 1)  # a branch would be mispredicted


@inline_routine
def _first_cell(s: Scorer, id_hash: int) -> int:
    return (id_hash & WRAP - 1) * len(s.index) // WRAP


@routine
def index_dst(s: Scorer, slot: int) -> None:
    """Enter a dst in the index, which is open addressing by id hash: slot + 1, or 0."""
    cell = _first_cell(s, dst_fields(s.nodes.rows[slot], embedding_dim(s)).id_hash)
    while s.index[cell] and s.index[cell] != slot + 1:
        cell = cell + 1 if cell + 1 < len(s.index) else 0
    s.index[cell] = slot + 1


@routine
def find_dst(s: Scorer, id_hash: int) -> int:
    """Return the slot of the one dst with this hash, or -1.

    A dst that leaves stays in the index, but its row is zeroed. If two dst share the hash, neither
    is found, so that the order of the index has no bearing on what is learned.
    """
    cell, found = _first_cell(s, id_hash), -1
    while s.index[cell]:
        slot = s.index[cell] - 1
        if dst_fields(s.nodes.rows[slot], embedding_dim(s)).id_hash == id_hash and slot != found:
            if found >= 0:
                return -1
            found = slot
        cell = cell + 1 if cell + 1 < len(s.index) else 0
    return found


@inline_routine
def likely_slot(s: Scorer, id_hash: int) -> int:
    """Return the first slot that `find_dst` will look at, or -1."""
    return int(s.index[_first_cell(s, id_hash)] - 1)


@lean_kernel
def _index_all(s: Scorer) -> None:
    for slot in range(len(s.nodes.info)):
        if s.nodes.info[slot].alive and s.nodes.info[slot].role == DST:
            index_dst(s, slot)


def rebuild_index(s: Scorer) -> None:
    """Index the live dst, with a cell to spare for each slot."""
    s.index = np.zeros(2 * len(s.nodes.info) + 1, np.int32)
    _index_all(s)


@inline_routine
def place_of(hashes: Array, id_hash: int) -> int:
    """Return where a hash is in a list, or -1."""
    for place in range(len(hashes)):
        if hashes[place] == id_hash:
            return place
    return -1


@inline_routine
def put_first(hashes: Array, numbers: Array, id_hash: int, number: float) -> None:
    """Move a hash to the front of a list. If it is new there, the last one drops out."""
    place = place_of(hashes, id_hash)
    for i in range(place if place >= 0 else len(hashes) - 1, 0, -1):
        hashes[i], numbers[i] = hashes[i - 1], numbers[i - 1]
    hashes[0], numbers[0] = id_hash, number


@inline_routine
def take_out(hashes: Array, numbers: Array, id_hash: int) -> None:
    """Take a hash out of a list that is in order, and close the gap."""
    place = place_of(hashes, id_hash)
    if place >= 0:
        for i in range(place, len(hashes) - 1):
            hashes[i], numbers[i] = hashes[i + 1], numbers[i + 1]
        hashes[-1], numbers[-1] = 0, 0


@routine
def note_sender(s: Scorer, dst: int, id_hash: int) -> None:
    """Note who chose a dst, so that its twin can reply."""
    note(s.causes, dst, SENT_BY, 0.0, id_hash)
    item = dst_fields(edit(s.dirty, dst), embedding_dim(s))
    put_first(item.senders, item.serials, id_hash, float((int(item.serials[0]) + 1) % WRAP))


@inline_routine
def heaviest_recent(user: Any) -> float:
    heaviest = np.float32(1e-30)
    for weight in user.recent_weights:
        heaviest = max(heaviest, weight)
    return float(heaviest)


@inline_routine
def _name(named: Array, count: int, id_hash: int, part: int, gain: float) -> int:
    named[count].id_hash, named[count].part, named[count].gain = id_hash, part, gain
    return count + (id_hash != 0)


@routine
def list_replies(s: Scorer, user: Any, twin: Array) -> int:
    """Write a src's twin and that one's senders to `s.scratch.replies`, and count them."""
    if not len(twin):
        return 0
    item, named = dst_fields(twin, embedding_dim(s)), s.scratch.replies
    count = _name(named, 0, item.id_hash, SELF, 1.0)
    for i in range(SENDERS):
        if 0 < int(item.serials[i] - user.answered) % WRAP < WRAP // 2:
            part, gain = OTHER_REPLY if i else REPLY, 1 / max(i, 1)
        else:
            part, gain = OLD_REPLY, 1 / (i + 1)
        count = _name(named, count, item.senders[i], part, gain)
    return count
