"""Id hashes, and what a node remembers of them.

An id's hash is a 24-bit number that stands for a fixed vector of random signs. A row stores only
the number, and two such vectors are compared by counting bits. A src that holds a dst's hash
scores that dst high, and any other near zero.
"""

import numpy as np

from edgewake.core.edge.scorers.default.layout import (
    EARLIER,
    EMBEDDING_DIM,
    HASH_BITS,
    HEARD,
    ID_HASH,
    LATEST,
    OLD_REPLY,
    OTHER_REPLY,
    RECENT,
    RECENTS,
    REPLY,
    SELF,
    SENDER,
    SENDERS,
    SERIAL,
    WRAP,
)
from edgewake.core.edge.scorers.scorer_arrays import Scorer
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import scramble, scramble_pair
from edgewake.core.native.structs import Array

SOUGHT = RECENTS + 1 + SENDERS
WORD = HASH_BITS // 2  # a hash's signs are the low bits of two words
MATCH = 3.0  # the similarity of a hash to itself
CONTEXT_DECAY = 0.7  # of each hash in the recent context, against the later one


@routine
def id_hash_of(s: Scorer, key: int) -> int:
    """Return the id hash for an id's 63-bit `key`, the same in both roles. It is never 0."""
    return 1 + scramble_pair(s.scalars[0].seed, key) % (WRAP - 1)


@routine
def words(id_hash: float) -> tuple[int, int]:
    mask = (1 << WORD) - 1
    return scramble(int(id_hash)) & mask, scramble(int(id_hash) + WRAP) & mask


@routine
def add_signs(out: Array, word: int, size: float) -> None:
    """Add `size` where the word has a 1, and subtract it elsewhere."""
    step = np.float32(size)
    for i in range(len(out)):
        out[i] += step if word >> i & 1 else -step


@routine
def similarity(one: tuple[int, int], other: tuple[int, int]) -> float:
    """Return the dot product of two hashes' signs, given their words."""
    unlike = 0
    for bits in (one[0] ^ other[0], one[1] ^ other[1]):
        # LLVM turns this loop into one instruction.
        while bits:
            bits &= bits - 1
            unlike += 1
    return MATCH * (1 - 2 * unlike / HASH_BITS)


@routine
def sought_hash(row: Array, twin: Array, index: int) -> tuple[float, int, float]:
    """Return a hash that a src looks for, its part, and its gain: 0 if there is none."""
    if index < RECENTS:
        id_hash = row[RECENT + index]
        return id_hash, EARLIER if index else LATEST, (id_hash > 0) / max(index, 1)
    if len(twin) == 0:
        return np.float32(0), SELF, 0.0  # type: ignore[return-value]
    if index == RECENTS:
        return twin[ID_HASH], SELF, 1.0
    rank = index - RECENTS - 1
    id_hash = twin[SENDER + rank]
    if not 0 < int(twin[SERIAL + rank] - row[HEARD]) % WRAP < WRAP // 2:
        return id_hash, OLD_REPLY, (id_hash > 0) / (rank + 1)
    return id_hash, OTHER_REPLY if rank else REPLY, (id_hash > 0) / max(rank, 1)


@routine
def add_context(out: Array, row: Array, size: float) -> None:
    """Add a src's latest hashes in the embedding's space, where dst learn which they follow."""
    size /= np.sqrt(EMBEDDING_DIM)
    for id_hash in row[RECENT : RECENT + RECENTS]:
        if id_hash > 0:
            add_signs(out, scramble(int(id_hash) + 2 * WRAP), size)
        size *= CONTEXT_DECAY


@routine
def promote(items: Array, item: float, place: int) -> None:
    """Put an item first, and move those before `place` back by one."""
    for i in range(place, 0, -1):
        items[i] = items[i - 1]
    items[0] = item


@routine
def place_of(hashes: Array, id_hash: float) -> int:
    """Return where a hash is, or else the last place."""
    place = 0
    while place < len(hashes) - 1 and hashes[place] != id_hash:
        place += 1
    return place


@routine
def note_sender(dst_row: Array, id_hash: float) -> None:
    """Note in a dst's row who chose it."""
    senders, serials = dst_row[SENDER : SENDER + SENDERS], dst_row[SERIAL : SERIAL + SENDERS]
    place = place_of(senders, id_hash)
    promote(senders, id_hash, place)
    promote(serials, np.float32((int(serials[0]) + 1) % WRAP), place)  # type: ignore[arg-type]


@routine
def forget(row: Array, id_hash: float) -> None:
    """Take a hash out of a src's latest."""
    recent = row[RECENT : RECENT + RECENTS]
    place = place_of(recent, id_hash)
    if recent[place] == id_hash:
        for i in range(place, RECENTS - 1):
            recent[i] = recent[i + 1]
        recent[RECENTS - 1] = 0
