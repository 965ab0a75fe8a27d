"""The default scorer's rows, how a group merges them, and its vector.

    src row  [own embedding | SRC_FIELDS | context embedding]
    dst row  [embedding | DST_PARTS | its tags' term in the embedding]

A row is float32 throughout, and kernels read its middle as a record. An id hash takes two of its
numbers, and has bits that make both of them finite.

To change the fields of a released layout, raise VERSION. Stored rows then keep each field whose
name stays. A release pins its layout in released.py.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from edgewake.core.edge.graph.nodes import MOST_TAGS
from edgewake.core.edge.scorers import base
from edgewake.core.edge.scorers.base import ADD_UP, BLEND, Part
from edgewake.core.edge.scorers.default.released import find_causes, released
from edgewake.core.native.intrinsics import record_view
from edgewake.core.native.structs import Array

VERSION = 3  # of the layout

DIM = 128
DIMS = range(64, 1025, 32)  # so that an embedding is a whole number of SIMD registers

HALF_LIVES = 7  # decayed counts of the events that chose a dst
TRENDS = HALF_LIVES + 2  # the last two are of the events that are held back
CONTEXT_SIZE = 12  # distinct dst in a src's recent context
LISTED = 40  # dst on a src's shortlist
NAMED = 6  # of them are also named in its vector
MOST_NAMED = 16  # in a row that came from an earlier layout
RELATED = 24  # dst that are most often chosen just after or before a dst
SENDERS = 3  # distinct src that last chose a dst
DISLIKES = 10  # that a src's vector names: enough to clear a top ten
FINGERPRINTS = 6  # of a src's latest events, to tell a duplicate
MAX_WEIGHT = 32.0  # four billion times the usual weight; it only keeps the numbers finite
POOL = 512  # the latest events' dst, from which negatives are drawn

# The parts of a score, after the trends. SEEN is used in training alone. The four parts from SELF
# on weigh the exact score, and each has a part BY_HASH further on that weighs the vector.
OWN, CONTEXT, SEEN, OFFSET, SELF, REPLY, OTHER_REPLY, OLD_REPLY = range(TRENDS, TRENDS + 8)
BY_HASH = 4
PARTS = OLD_REPLY + BY_HASH + 1

# A src's user features as of its latest event. Its mixing weights are linear in them.
ALWAYS, NEWNESS, STAYS, RETURNS, RETURNED, REPLIED, HEAT, PAUSE = range(8)
FEATURES = PAUSE + 1

# The network that weighs a listed dst. Its weights lie end to end: the hidden layer's for each of
# the INPUTS and each user feature; the output's; and those of a linear output for the vector.
INPUTS, HIDDEN, NAMING_INPUTS = 20, 16, 24
FROM_USER = INPUTS * HIDDEN
TO_WEIGHT = FROM_USER + FEATURES * HIDDEN
TO_NAME = TO_WEIGHT + HIDDEN
NETWORK = TO_NAME + NAMING_INPUTS

# The inputs. An own dst has the first seven, which are logarithms, as are the four of relatedness.
TOTAL, REPEATS, RANK, BASKETS, AGE, SHARE, WEIGHT, AFFINITY = range(8)
TO_LATEST, TO_SECOND, TO_EARLIER, TIMES, IS_OWN, IS_LATEST, IN_BASKET, EVENTS = range(8, 16)
SLOW_TRENDS = 16  # three of them, and then the dst's returns

# A vector is an embedding, a quarter of its length; then signs of id hashes; and then these.
VECTOR_TAIL = {"trends": TRENDS, "offset": 1}
TAIL = sum(VECTOR_TAIL.values())

WRAP = 1 << 24  # float32 holds the integers below this exactly

# A list is an array of id hashes, with 0 for an empty place, and arrays of numbers beside it.
SRC_FIELDS = np.dtype(
    [
        ("squares", "<f4"),  # AdaGrad's sum for the own embedding
        ("events", "<f4"),
        ("recent", "<i8", CONTEXT_SIZE),  # the latest first
        ("recent_weights", "<f4", CONTEXT_SIZE),
        ("listed", "<i8", LISTED),
        ("listed_weights", "<f4", LISTED),
        ("listed_kinds", "u1", LISTED),  # small numbers, so that any four are a finite float32
        ("named_weights", "<f4", MOST_NAMED),
        ("removed", "<i8"),  # the dst of its latest event, if that was a removal
        ("disliked", "<i8", DISLIKES),  # the latest first
        ("penalties", "<f4", DISLIKES),
        ("features", "<f4", FEATURES),
        ("mixing", "<f4", PARTS),
        ("pace", "<f4"),  # a decayed count of its events, for the flood guard
        ("paced_at", "<f4"),  # the stamp, modulo WRAP, to which `pace` is decayed
        ("answered", "<f4"),  # the serial of its twin's latest sender at its own latest event
        ("fingerprints", "<f4", FINGERPRINTS),
    ]
)
DST_PARTS = [
    Part(ADD_UP, [("squares", "<f4")]),
    # The last count is of the events whose src had chosen the dst before, at the longest half-life.
    Part(None, [("counts", "<f4", HALF_LIVES + 1)]),
    Part(None, [("held", "<f4", HALF_LIVES + 1)]),  # the latest src's part of the counts
    Part(None, [("id_hash", "<i8")], twin=True),
    Part(None, [("tags", "<i8", MOST_TAGS)]),
    Part(None, [("related", "<i8", RELATED), ("relatedness", "<f4", RELATED)]),
    Part(None, [("all_relatedness", "<f4")]),
    # The latest sender first, each with the number of its message modulo WRAP.
    Part(None, [("serials", "<f4", SENDERS), ("senders", "<i8", SENDERS)], twin=True),
]
DST_FIELDS = np.dtype(base.fields_of(DST_PARTS))
SRC_NUMBERS, DST_NUMBERS = SRC_FIELDS.itemsize // 4, DST_FIELDS.itemsize // 4

STATE = np.dtype(
    [
        ("weights", "<f8", (PARTS, FEATURES)),
        ("squares", "<f8", (PARTS, FEATURES)),
        ("updates", "<f8"),
        ("turn", "<f8"),  # the next place in the pool
        ("first_ts", "<f8"),  # as of the last event before any ranking update
        ("credit", "<f8"),  # the ranking updates that a busy worker may still take
        ("usual_weight", "<f8"),
        ("weighed", "<f8"),  # the events behind that
        ("twinned", "<f8"),  # a decayed count of the events whose src has a twin
        ("replies", "<f8"),  # and of those that went to one of its senders
        ("network", "<f4", NETWORK),
        ("network_squares", "<f4", NETWORK),
    ]
)


class Tuning(NamedTuple):
    """The scorer's constants. They serve every stream; only the ablation changes them."""

    src_rate: float = 0.2
    dst_rate: float = 0.12
    context_rate: float = 0.15
    tag_rate: float = 0.04
    tag_events: float = 20  # a dst with this many events follows its tags half way
    dislike_rate: float = 0.05
    flood_events: float = 1000  # of one src, within about 20,000, count in full
    update_share: float = 0.15  # of events get a ranking update, when there is no time to spare
    mixing_rate: float = 0.04
    feature_rate: float = 0.015
    network_rate: float = 0.06
    focus: float = 0.3  # 0 fits the whole ranking; more fits its top
    vector_share: float = 0.7  # how much the ranking by vectors counts in the parts that both have
    own_listed: float = 24  # the most of a src's own dst on its shortlist
    related_listed: float = 24
    baskets: float = 1  # 0 takes the lines of a basket for separate events
    muted: float = 0  # a bit for each part that is left out


# Each takes an array and an index, and gives the record that starts there.
src_fields, dst_fields = record_view(SRC_FIELDS), record_view(DST_FIELDS)
state_fields = record_view(STATE)
tuning_fields = record_view(np.dtype([(name, "f8") for name in Tuning._fields]))


def _first_state() -> Array:
    """Return a STATE whose mixing weights rank sensibly before any update."""
    state = np.zeros(1, STATE)
    weights = state["weights"][0]
    weights[:HALF_LIVES, ALWAYS] = 0.2
    weights[[OWN, CONTEXT], ALWAYS] = 0.5
    weights[OFFSET, ALWAYS] = -4.0
    state["squares"] = state["network_squares"] = 0.01
    network = state["network"][0]
    network[:TO_NAME] = np.random.RandomState(0).normal(0, 0.2, TO_NAME)  # a stream that is frozen
    linear = network[:TO_WEIGHT:HIDDEN]
    linear[:] = 0
    linear[[TOTAL, IS_OWN, TO_LATEST, TO_SECOND, TO_EARLIER]] = 1
    network[TO_WEIGHT] = 1
    network[TO_NAME + HIDDEN] = 0.7
    return state


@cache
def preset(dim: int = DIM) -> base.Preset:
    size = dim // 4
    embedding, context, term = ((name, "<f4", size) for name in ("embedding", "context", "term"))
    src = [embedding, *SRC_FIELDS.descr, context]
    dst = [Part(BLEND, [embedding]), *DST_PARTS, Part(BLEND, [term])]
    return base.Preset(
        base.DEFAULT,
        base.Rows(VERSION, src, dst, _first_state(), released(size), find_causes),
        vector={"embedding": size, "signs": dim - size - TAIL} | VECTOR_TAIL,
        pool=POOL,
        steps=2,
        gap_steps=1,
        constants=Tuning(),
        eager=True,
        decays=True,
        lists=True,
        averaged=("weights", "network"),
        mean_weight_cap=MAX_WEIGHT,
    )
