"""Codes, and what a node remembers of them.

An id's code is a fixed vector of random signs. A row stores only the 24-bit number that the
signs are hashed from, and two codes are compared by counting bits. A src that holds a dst's code
scores that dst high, and any other near zero.
"""

import numpy as np

from edgewake.core.edge.graph.arrays import Graph
from edgewake.core.edge.scorers.default.layout import (
    CODE,
    CODE_BITS,
    EARLIER,
    HEARD,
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
    TASTES,
    WRAP,
)
from edgewake.core.native.jit import routine
from edgewake.core.native.rng import scramble, scramble_pair
from edgewake.core.native.structs import Array

CUES = RECENTS + 1 + SENDERS
WORD = CODE_BITS // 2  # a code's signs are the low bits of two words
MATCH = 3.0  # the likeness of a code to itself
TRAIL_FADE = 0.7  # of each code in a trail, against the later one


@routine
def code_of(g: Graph, slot: int) -> int:
    """Return the number of an id's code, the same in both roles. It is never 0."""
    return 1 + scramble_pair(g.head[0].seed, g.nodes[slot].key) % (WRAP - 1)


@routine
def words(code: float) -> tuple[int, int]:
    mask = (1 << WORD) - 1
    return scramble(int(code)) & mask, scramble(int(code) + WRAP) & mask


@routine
def add_signs(out: Array, word: int, size: float) -> None:
    """Add `size` where the word has a 1, and subtract it elsewhere."""
    step = np.float32(size)
    for i in range(len(out)):
        out[i] += step if word >> i & 1 else -step


@routine
def likeness(one: tuple[int, int], other: tuple[int, int]) -> float:
    """Return the dot product of two codes, given their words."""
    unlike = 0
    for bits in (one[0] ^ other[0], one[1] ^ other[1]):
        # LLVM turns this loop into one instruction.
        while bits:
            bits &= bits - 1
            unlike += 1
    return MATCH * (1 - 2 * unlike / CODE_BITS)


@routine
def cue(row: Array, twin: Array, index: int) -> tuple[float, int, float]:
    """Return one of the codes that a src looks for, its part, and its gain: 0 if there is none."""
    if index < RECENTS:
        code = row[RECENT + index]
        return code, EARLIER if index else LATEST, (code > 0) / max(index, 1)
    if len(twin) == 0:
        return np.float32(0), SELF, 0.0  # type: ignore[return-value]
    if index == RECENTS:
        return twin[CODE], SELF, 1.0
    rank = index - RECENTS - 1
    code = twin[SENDER + rank]
    if not 0 < int(twin[SERIAL + rank] - row[HEARD]) % WRAP < WRAP // 2:
        return code, OLD_REPLY, (code > 0) / (rank + 1)
    return code, OTHER_REPLY if rank else REPLY, (code > 0) / max(rank, 1)


@routine
def add_trail(out: Array, row: Array, size: float) -> None:
    """Add a src's latest codes in the space of tastes, where dst learn which ones they follow."""
    size /= np.sqrt(TASTES)
    for code in row[RECENT : RECENT + RECENTS]:
        if code > 0:
            add_signs(out, scramble(int(code) + 2 * WRAP), size)
        size *= TRAIL_FADE


@routine
def promote(items: Array, item: float, place: int) -> None:
    """Put an item first, and move those before `place` back by one."""
    for i in range(place, 0, -1):
        items[i] = items[i - 1]
    items[0] = item


@routine
def place_of(codes: Array, code: float) -> int:
    """Return where a code is, or else the last place."""
    place = 0
    while place < len(codes) - 1 and codes[place] != code:
        place += 1
    return place


@routine
def hear(dst_row: Array, code: float) -> None:
    """Note in a dst's row who chose it."""
    senders, serials = dst_row[SENDER : SENDER + SENDERS], dst_row[SERIAL : SERIAL + SENDERS]
    place = place_of(senders, code)
    promote(senders, code, place)
    promote(serials, np.float32((int(serials[0]) + 1) % WRAP), place)  # type: ignore[arg-type]


@routine
def forget(row: Array, code: float) -> None:
    """Take a code out of a src's latest."""
    recent = row[RECENT : RECENT + RECENTS]
    place = place_of(recent, code)
    if recent[place] == code:
        for i in range(place, RECENTS - 1):
            recent[i] = recent[i + 1]
        recent[RECENTS - 1] = 0
