"""The layouts that users have stored, and the upgrade from each to the next.

It is all literals, and must not follow the declaration.
"""

import numpy as np

from edgewake.core.edge.graph.causes import SCORER_KINDS
from edgewake.core.edge.scorers.base import FoundCauses, RowLayout
from edgewake.core.native.structs import Array

# The kinds of cause, which are stored in the mailbox. Only `find_causes` makes the last.
CHOSEN, RELATED_TO, SENT_BY, TAGGED = range(SCORER_KINDS, SCORER_KINDS + 4)


def released(size: int) -> list[RowLayout]:
    """List the layouts of state formats 1 and 2. Only the second has embeddings of any `size`."""
    f4, f8, i8 = "<f4", "<f8", "<i8"
    pace = [("pace", f4), ("paced_at", f4), ("answered", f4)]
    # fmt: off
    first = RowLayout(
        1,
        src=[("embedding", f4, 32), ("recent", f4, 6), ("features", f4, 7), ("parts", f4, 19),
             ("events", f4), *pace],
        dst=[("embedding", f4, 32), ("counts", f4, 9), ("id_hash", f4), ("senders", f4, 3),
             ("serials", f4, 3), ("unused", f4, 20)],
        state=[("parts", f8, (2, 19, 7)), ("unused", f8), ("turn", f8)],
        upgrades={"src": _src_1_to_2, "dst": _dst_1_to_2, "state": _state_1_to_2},
    )
    second = RowLayout(
        2,
        src=[("embedding", f4, size), ("squares", f4), ("events", f4), ("recent", i8, 12),
             ("recent_weights", f4, 12), ("favourites", i8, 6), ("repeats", f4, 6),
             ("shares", f4, 6), ("successors", i8, 4), ("probabilities", f4, 4), ("removed", i8),
             ("disliked", i8, 10), ("penalties", f4, 10), ("features", f4, 8), ("mixing", f4, 23),
             *pace, ("context", f4, size)],
        dst=[("embedding", f4, size), ("squares", f4), ("counts", f4, 9), ("id_hash", i8),
             ("tags", i8, 8), ("successors", i8, 8), ("successions", f4, 8),
             ("all_successions", f4), ("serials", f4, 3), ("senders", i8, 3), ("term", f4, size)],
        state=[("weights", f8, (23, 8)), ("squares", f8, (23, 8)), ("updates", f8), ("turn", f8),
               ("first_ts", f8)],
        upgrades={"src": _src_2_to_3, "dst": _dst_2_to_3, "state": _state_2_to_3},
    )
    # fmt: on
    return [first, second]


_PARTS_1_TO_2 = [*range(18), 22]  # where each of the 19 parts went
_SQUARES_PER_EVENT = 0.3  # about what an event adds to AdaGrad's sum, which layout 1 lacks


def _src_1_to_2(old: Array, new: Array) -> None:
    """Keep the src's vector. Its context was signs hashed from each recent id, fading by 0.7."""
    new["recent_weights"] = new["recent"] > 0
    new["mixing"][:, _PARTS_1_TO_2] = old["parts"]
    new["squares"] = _SQUARES_PER_EVENT * old["events"]
    bits = old["recent"].astype(np.uint64) + np.uint64(1 << 25)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    low = ((bits ^ bits >> np.uint64(31)) >> np.uint64(1)).astype("<u4")
    ones = np.unpackbits(low[..., None].view(np.uint8), axis=2, bitorder="little")
    weights = ((old["recent"] > 0) * 0.7 ** np.arange(6) / np.sqrt(32)).astype(np.float32)
    new["context"] = np.einsum("nr,nrd->nd", weights, 2 * ones.astype(np.float32) - 1)


def _dst_1_to_2(old: Array, new: Array) -> None:
    """The id hash keeps its 24 bits, and so its signs."""
    new["squares"] = _SQUARES_PER_EVENT * old["counts"][:, 6]


def _state_1_to_2(old: Array, new: Array) -> None:
    """Keep the mixing weights, but count no updates, so that they adapt at the full rate."""
    new["weights"], new["squares"], new["updates"] = 0, 0.01, 0
    new["weights"][:, [18, 20], 0] = 0.2  # of favourites and successors
    for at, name in enumerate(("weights", "squares")):
        new[name][:, _PARTS_1_TO_2, :7] = old["parts"][:, at]


# Where each part of layout 3 was. The two weights of a reply start out the same.
_PARTS_3_FROM_2 = [*range(11), 17, 22, *range(13, 17), *range(13, 17)]


def _src_2_to_3(old: Array, new: Array) -> None:
    """Keep the src's vector. The dst that it names are its shortlist, until its next event."""
    mixing, repeats, chances = old["mixing"], old["repeats"], old["probabilities"]
    recent = old["recent_weights"] / np.maximum(old["recent_weights"].max(1, keepdims=True), 1e-30)
    recent = recent[:, :6] / [1, 1, 2, 3, 4, 5] * mixing[:, [11, 12, 12, 12, 12, 12]]
    share = (repeats + np.minimum(repeats, 1)) / (np.minimum(old["events"], 1000) + 5)[:, None]
    lift = share / np.maximum(old["shares"], 1e-30, dtype=np.float64)
    favourites = np.log1p(repeats) * mixing[:, [18]] + 0.3 * np.log1p(lift) * mixing[:, [19]]
    successors = 0.5 * np.log1p(100 * chances) * mixing[:, [20]]
    successors += np.minimum(0.5, 500 * chances) * mixing[:, [21]]
    names = np.hstack((old["recent"][:, :6], old["favourites"], old["successors"]))
    weights = np.hstack((recent, favourites, successors)) * (names != 0)
    new["listed"][:, :16], new["listed_weights"][:, :16] = names, 3 * weights
    new["listed_kinds"][:, :16] = np.repeat([0, 1, 2], [6, 6, 4]) * (names != 0)
    new["named_weights"], new["mixing"] = weights, mixing[:, _PARTS_3_FROM_2]


def _dst_2_to_3(old: Array, new: Array) -> None:
    """Keep the dst's vector, whose last two trends fade as held counts do."""
    new["counts"][:, 7], new["held"][:, [0, 2]] = 0, old["counts"][:, 7:]
    new["counts"] += new["held"]
    new["related"][:, :8], new["relatedness"][:, :8] = old["successors"], old["successions"]
    new["all_relatedness"] = old["all_successions"]


def _state_2_to_3(old: Array, new: Array) -> None:
    """Count no updates, so that the new network gets one at every event."""
    new["weights"], new["updates"] = old["weights"][:, _PARTS_3_FROM_2], 0
    new["squares"] = 0.01


def find_causes(before: Array, after: Array, elapsed: Array) -> list[FoundCauses]:
    """Tell what events did to the counts and the lists of dst."""
    chosen = after["counts"][:, 6] - before["counts"][:, 6] * 0.5 ** (elapsed / 781_250)
    rows = np.flatnonzero(chosen > 1e-3)
    found: list[FoundCauses] = [(rows, CHOSEN, chosen[rows], 0)]

    stayed = after["related"] == before["related"]
    gained = after["relatedness"] - before["relatedness"] * stayed
    rows, at = np.nonzero(gained > 0)
    found.append((rows, RELATED_TO, gained[rows, at], after["related"][rows, at]))

    is_new = (after["serials"][:, :, None] != before["serials"][:, None]).all(axis=2)
    rows, at = (one[::-1] for one in np.nonzero(is_new & (after["senders"] != 0)))
    found.append((rows, SENT_BY, 0, after["senders"][rows, at]))

    rows, at = np.nonzero(after["tags"] != before["tags"])
    return [*found, (rows, TAGGED, at, after["tags"][rows, at])]
