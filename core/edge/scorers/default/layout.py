"""What the numbers of a row, of a published vector and of the scorer's state mean.

    vector   [embedding: dim / 4 | signs of id hashes | trends: 9 | offset: 1]
    src row  [own embedding | SRC_FIELDS | context embedding]
    dst row  [embedding | DST_FIELDS | its tags' term in the embedding]

A row is float32 throughout, and kernels read its middle as a record. An id hash takes two of its
numbers, and has bits that make both of them finite.
"""

from typing import Any, NamedTuple

import numpy as np

from edgewake.core.native.intrinsics import record_view

DIM = 128
DIMS = range(64, 1025, 32)  # so that an embedding is a whole number of SIMD registers

HALF_LIVES = 7  # decayed counts of the events that chose a dst
COUNTS = HALF_LIVES + 2  # and two that only state format 1 fills, as its vectors have them
CONTEXT_SIZE = 12  # distinct dst in a src's recent context
NAMED_RECENT = 6  # of them are named in its vector
FAVOURITES = 6  # dst that a src returns to most
SUCCESSORS = 8  # dst that most often come next to a dst
NAMED_SUCCESSORS = 4  # of them are named in the vector of a src that chose it last
SENDERS = 3  # distinct src that last chose a dst
DISLIKES = 10  # that a src names: enough to clear a top ten
MOST_TAGS = 8  # of a dst
POOL = 512  # the latest events' dst, from which negatives are drawn

# The parts of a score, after the trends. FAVOURITE and SUCCESSOR each have a second part after
# them. SEEN is used in training alone.
OWN, CONTEXT, LATEST, EARLIER, SELF, REPLY, OTHER_REPLY, OLD_REPLY, SEEN = range(COUNTS, COUNTS + 9)
FAVOURITE, SUCCESSOR, OFFSET = SEEN + 1, SEEN + 3, SEEN + 5
PARTS = OFFSET + 1

# A src's user features as of its latest event. Its mixing weights are linear in them.
ALWAYS, NEWNESS, STAYS, RETURNS, RETURNED, REPLIED, HEAT, PAUSE = range(8)
FEATURES = PAUSE + 1

WRAP = 1 << 24  # float32 holds the integers below this exactly

# A list is an array of id hashes, with 0 for an empty place, and arrays of numbers beside it.
SRC_FIELDS = np.dtype(
    [
        ("squares", "<f4"),  # AdaGrad's sum for the own embedding
        ("events", "<f4"),
        ("recent", "<i8", CONTEXT_SIZE),  # the latest first
        ("recent_weights", "<f4", CONTEXT_SIZE),
        ("favourites", "<i8", FAVOURITES),
        ("repeats", "<f4", FAVOURITES),  # the weight of each one's events after the first
        ("shares", "<f4", FAVOURITES),  # each one's share of all traffic
        ("successors", "<i8", NAMED_SUCCESSORS),
        ("probabilities", "<f4", NAMED_SUCCESSORS),
        ("removed", "<i8"),  # the dst of its latest event, if that was a removal
        ("disliked", "<i8", DISLIKES),  # the latest first
        ("penalties", "<f4", DISLIKES),
        ("features", "<f4", FEATURES),
        ("mixing", "<f4", PARTS),
        ("pace", "<f4"),  # a decayed count of its events, for the flood guard
        ("paced_at", "<f4"),  # the stamp, modulo WRAP, to which `pace` is decayed
        ("answered", "<f4"),  # the serial of its twin's latest sender at its own latest event
    ]
)
DST_FIELDS = np.dtype(
    [
        ("squares", "<f4"),
        ("counts", "<f4", COUNTS),
        ("id_hash", "<i8"),
        ("tags", "<i8", MOST_TAGS),
        ("successors", "<i8", SUCCESSORS),
        ("successions", "<f4", SUCCESSORS),
        ("all_successions", "<f4"),
        ("serials", "<f4", SENDERS),  # for each sender, the number of its message modulo WRAP
        ("senders", "<i8", SENDERS),  # the latest first
    ]
)
SRC_NUMBERS, DST_NUMBERS = SRC_FIELDS.itemsize // 4, DST_FIELDS.itemsize // 4

STATE = np.dtype(
    [
        ("weights", "<f8", (PARTS, FEATURES)),
        ("squares", "<f8", (PARTS, FEATURES)),
        ("updates", "<f8"),
        ("turn", "<f8"),  # the next place in the pool
        ("first_ts", "<f8"),  # as of the last event before any ranking update
    ]
)


class Tuning(NamedTuple):
    """The scorer's constants. They serve every stream; only the ablation changes them."""

    src_rate: float = 0.3
    dst_rate: float = 0.12
    context_rate: float = 0.15
    tag_rate: float = 0.04
    tag_events: float = 20  # a dst with this many events follows its tags half way
    dislike_rate: float = 0.05
    flood_events: float = 1000  # of one src, within about 20,000, count in full
    update_share: float = 0.25  # of events get a ranking update, when there is no time to spare
    mixing_rate: float = 0.055
    feature_rate: float = 0.02
    focus: float = 0.4  # 0 fits the whole ranking; more fits its top
    baskets: float = 1  # 0 takes the lines of a basket for separate events
    muted: float = 0  # a bit for each part that is left out


# Each takes an array and an index, and gives the record that starts there.
src_fields, dst_fields = record_view(SRC_FIELDS), record_view(DST_FIELDS)
state_fields = record_view(STATE)
tuning_fields = record_view(np.dtype([(name, "f8") for name in Tuning._fields]))


def dst_columns(size: int, first: str, last: str) -> slice:
    """Return the columns of a dst's row from one field to another, after `size` embedded ones."""
    fields: Any = DST_FIELDS.fields
    end = fields[last][1] + fields[last][0].itemsize
    return slice(size + fields[first][1] // 4, size + end // 4)
