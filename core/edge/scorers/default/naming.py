"""The dst that a src names in its vector: recent ones, favourites, successors and its senders.

An embedding of 32 numbers can say what kind of dst a src wants, but not which one. These short,
exact lists do that.
"""

from typing import Any

import numpy as np

from edgewake.core.edge.graph.dirty_tracking import edit
from edgewake.core.edge.scorers.default.id_hashes import find_dst, place_of, put_first
from edgewake.core.edge.scorers.default.layout import (
    EARLIER,
    FAVOURITE,
    FAVOURITES,
    LATEST,
    NAMED_RECENT,
    NAMED_SUCCESSORS,
    OLD_REPLY,
    OTHER_REPLY,
    REPLY,
    SELF,
    SENDERS,
    SUCCESSOR,
    SUCCESSORS,
    WRAP,
    dst_fields,
    src_fields,
)
from edgewake.core.edge.scorers.default.trend import traffic_share
from edgewake.core.edge.scorers.scorer_arrays import Scorer, embedding_dim
from edgewake.core.native.jit import inline_routine, routine
from edgewake.core.native.structs import Array

FAVOURITE_EVENTS = 1000  # a src's repeats fade over about this many of its events
SUCCESSION_EVENTS = 200  # a dst's successions fade over about this many of them
REVERSE = 0.25  # A then B also counts this much for B then A


@routine
def count_repeat(s: Scorer, user: Any, dst: int, weight: float, earlier: float) -> None:
    """Keep a src's favourites. `earlier` is the weight of this edge's earlier events."""
    kept, least = np.float32(1 - weight / FAVOURITE_EVENTS), 0
    for i in range(FAVOURITES):
        user.repeats[i] *= kept
    if earlier == 0:
        return
    id_hash = dst_fields(s.nodes.rows[dst], embedding_dim(s)).id_hash
    place = place_of(user.favourites, id_hash)
    if place >= 0:
        repeats = user.repeats[place] + weight
    else:
        for i in range(FAVOURITES):
            if user.favourites[i] and find_dst(s, user.favourites[i]) < 0:
                user.favourites[i], user.repeats[i] = 0, 0
            least = i if user.repeats[i] < user.repeats[least] else least
        place, repeats = least, max(min(earlier, weight), earlier + weight - 1)
    if repeats > user.repeats[place]:
        user.favourites[place], user.repeats[place] = id_hash, repeats
        user.shares[place] = traffic_share(s, dst)


@routine
def _count_successor(item: Any, id_hash: int, amount: float) -> None:
    """Count as Misra and Gries do: a newcomer to a full list wears down the least entry."""
    kept, least = np.float32(1 - amount / SUCCESSION_EVENTS), 0
    item.all_successions = kept * item.all_successions + amount
    for i in range(SUCCESSORS):
        item.successions[i] *= kept
        least = i if item.successions[i] < item.successions[least] else least
    place = place_of(item.successors, id_hash)
    if place >= 0:
        item.successions[place] += amount
    elif item.successions[least] <= amount:
        item.successors[least], item.successions[least] = id_hash, amount
    else:
        item.successions[least] -= amount


@routine
def count_succession(s: Scorer, user: Any, dst: int, amount: float) -> None:
    """Note that a dst came after the src's latest one."""
    before = find_dst(s, user.recent[0]) if user.recent[0] else -1
    if before >= 0 and before != dst:
        first = dst_fields(edit(s.dirty, before), embedding_dim(s))
        second = dst_fields(edit(s.dirty, dst), embedding_dim(s))
        amount *= min(user.recent_weights[0], 1)
        _count_successor(first, second.id_hash, amount)
        _count_successor(second, first.id_hash, REVERSE * amount)


@routine
def choose_successors(user: Any, item: Any) -> None:
    """Give a src the likeliest successors of its latest dst, but for its own recent ones."""
    for i in range(NAMED_SUCCESSORS):
        user.successors[i], user.probabilities[i] = 0, 0
    for i in range(SUCCESSORS):
        probability, place = item.successions[i] / (item.all_successions + 3), NAMED_SUCCESSORS - 1
        if (
            probability > user.probabilities[place]
            and place_of(user.recent, item.successors[i]) < 0
        ):
            while place and probability > user.probabilities[place - 1]:
                user.successors[place] = user.successors[place - 1]
                user.probabilities[place] = user.probabilities[place - 1]
                place -= 1
            user.successors[place], user.probabilities[place] = item.successors[i], probability


@routine
def note_sender(item: Any, id_hash: int) -> None:
    """Note who chose a dst, so that its twin can reply."""
    put_first(item.senders, item.serials, id_hash, float((int(item.serials[0]) + 1) % WRAP))


@inline_routine
def heaviest_recent(user: Any) -> float:
    heaviest = np.float32(1e-30)
    for weight in user.recent_weights:
        heaviest = max(heaviest, weight)
    return float(heaviest)


@inline_routine
def _name(named: Array, count: int, id_hash: int, part: int, gain: float, next_gain: float) -> int:
    entry = named[count]
    entry.id_hash, entry.part, entry.gain, entry.next_gain = id_hash, part, gain, next_gain
    return count + (id_hash != 0)


@routine
def list_named(s: Scorer, row: Array, twin: Array) -> int:
    """Write the dst that a src names to `s.scratch.named`, and count them."""
    user, named, count = src_fields(row, embedding_dim(s)), s.scratch.named, 0
    heaviest, events = heaviest_recent(user), min(user.events, FAVOURITE_EVENTS) + 5
    for i in range(NAMED_RECENT):
        gain = user.recent_weights[i] / heaviest / max(i, 1)
        count = _name(named, count, user.recent[i], EARLIER if i else LATEST, gain, 0.0)
    for i in range(FAVOURITES):
        if user.favourites[i]:
            repeats = float(user.repeats[i])
            lift = (repeats + min(repeats, 1)) / events / user.shares[i]
            gain, next_gain = np.log(1 + repeats), 0.3 * np.log(1 + lift)
            count = _name(named, count, user.favourites[i], FAVOURITE, gain, next_gain)
    for i in range(NAMED_SUCCESSORS):
        gain = 0.5 * np.log(np.float32(1 + 100 * user.probabilities[i]))
        next_gain = min(0.5, 500 * user.probabilities[i])  # constant, but for the lightest events
        count = _name(named, count, user.successors[i], SUCCESSOR, gain, next_gain)
    if len(twin):
        item = dst_fields(twin, embedding_dim(s))
        count = _name(named, count, item.id_hash, SELF, 1.0, 0.0)
        for i in range(SENDERS):
            if 0 < int(item.serials[i] - user.answered) % WRAP < WRAP // 2:
                part, gain = OTHER_REPLY if i else REPLY, 1 / max(i, 1)
            else:
                part, gain = OLD_REPLY, 1 / (i + 1)
            count = _name(named, count, item.senders[i], part, gain, 0.0)
    return count


@inline_routine
def named_weight(entry: Any, mixing: Array) -> float:
    return float(entry.gain * mixing[entry.part] + entry.next_gain * mixing[entry.part + 1])
