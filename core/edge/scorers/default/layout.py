"""What each number of a row, of a published vector and of the scorer's state means."""

from typing import NamedTuple

EMBEDDING_DIM = 32
HASH_BITS = 86
HALF_LIVES = 7  # decayed counts of the events that chose a dst
COUNTS = HALF_LIVES + 2  # and of those that its id caused as a src
RECENTS = 6  # distinct dst that a src remembers
SENDERS = 3  # distinct src that a dst remembers

# A published vector: embedding, id hash, trend, and a dst's 1 that meets the src's offset.
OUT_HASH = EMBEDDING_DIM
OUT_TREND = OUT_HASH + HASH_BITS
OUT_OFFSET = OUT_TREND + COUNTS
DIM = OUT_OFFSET + 1

# The parts of a score, after the counts. SEEN is used in training alone.
PARTS = COUNTS + 10
OFFSET = PARTS - 1  # brings the scores of all src to one scale
EMBEDDING, FOLLOWS, LATEST, EARLIER, SELF, REPLY, OTHER_REPLY, OLD_REPLY, SEEN = range(
    COUNTS, OFFSET
)

# A src's user features as of its latest event. Its mixing weights are linear in them.
ALWAYS, NEWNESS, STAYS, RETURNS, RETURNED, REPLIED, HEAT = range(7)
FEATURES = HEAT + 1

# A src's row, after its embedding.
RECENT = EMBEDDING_DIM  # id hashes, the latest first
FEATURE = RECENT + RECENTS
MIXING = FEATURE + FEATURES
EVENTS, PACE, STAMP, HEARD = range(MIXING + PARTS, MIXING + PARTS + 4)
WIDTH = HEARD + 1

# A dst's row, after its embedding.
COUNT = EMBEDDING_DIM
ID_HASH = COUNT + COUNTS
SENDER = ID_HASH + 1  # id hashes, the latest first
SERIAL = SENDER + SENDERS  # for each sender, the number of its message
DST_WIDTH = SERIAL + SENDERS

# The state: the mixing weights by part and feature, their squared gradients, and two counters.
SQUARES = PARTS * FEATURES
UPDATES, TURN = 2 * SQUARES, 2 * SQUARES + 1

# The pool of negatives: a ring of the latest events' dst, and then some drawn uniformly.
RING = 512
POOL = RING + 128

WRAP = 1 << 24  # float32 holds the integers below this exactly


class Tuning(NamedTuple):
    """The scorer's constants. They serve every stream; only the ablation changes them."""

    src_rate: float = 0.5
    dst_rate: float = 0.2
    replay: float = 0.2  # scales both rates on an edge drawn from the tree
    max_share: float = 0.01  # of the traffic; a src's events count for less beyond it
    update_share: float = 0.25  # of events get a ranking update, when there is no time to spare
    mixing_rate: float = 0.055
    feature_rate: float = 0.02
    focus: float = 0.3  # 0 fits the whole ranking; more fits its top
    muted: int = 0  # a bit for each part that is left out


SRC_RATE, DST_RATE, REPLAY, MAX_SHARE, UPDATE_SHARE, MIXING_RATE, FEATURE_RATE, FOCUS, MUTED = (
    range(9)
)
