"""What each number of a row, of a published vector and of the learner's state means."""

from typing import NamedTuple

TASTES = 32
CODE_BITS = 86
RUNGS = 7  # decayed counts of the events that chose a dst
COUNTS = RUNGS + 2  # and of those that its id caused as a src
RECENTS = 6  # distinct dst that a src remembers
SENDERS = 3  # distinct src that a dst remembers

# A published vector: taste, code, trend, and a 1 on the dst's side that meets the src's offset.
OUT_CODE = TASTES
OUT_TREND = OUT_CODE + CODE_BITS
OUT_OFFSET = OUT_TREND + COUNTS
DIM = OUT_OFFSET + 1

# The parts of a score, after the counts. SEEN is used in training alone.
PARTS = COUNTS + 10
OFFSET = PARTS - 1  # brings the scores of all src to one scale
TASTE, FOLLOWS, LATEST, EARLIER, SELF, REPLY, OTHER_REPLY, OLD_REPLY, SEEN = range(COUNTS, OFFSET)

# The traits of a src as of its latest event, of which its blend is a linear function.
ALWAYS, NEWNESS, STAYS, RETURNS, RETURNED, REPLIED, HEAT = range(7)
TRAITS = HEAT + 1

# A src's row, after its taste.
RECENT = TASTES  # codes, the latest first
TRAIT = RECENT + RECENTS
BLEND = TRAIT + TRAITS
EVENTS, PACE, STAMP, HEARD = range(BLEND + PARTS, BLEND + PARTS + 4)
WIDTH = HEARD + 1

# A dst's row, after its taste.
COUNT = TASTES
CODE = COUNT + COUNTS
SENDER = CODE + 1  # codes, the latest first
SERIAL = SENDER + SENDERS  # for each sender, the number of its message
DST_WIDTH = SERIAL + SENDERS

# The state: the blend's weights by part and trait, their squared gradients, and two counters.
SQUARES = PARTS * TRAITS
LESSONS, TURN = 2 * SQUARES, 2 * SQUARES + 1

# The pool of negatives: a ring of the latest events' dst, and then some drawn uniformly.
RING = 512
POOL = RING + 128

WRAP = 1 << 24  # float32 holds the integers below this exactly


class Tuning(NamedTuple):
    """The learner's constants. They serve every stream; only the ablation changes them."""

    src_rate: float = 0.5
    dst_rate: float = 0.2
    replay: float = 0.2  # scales both rates on an edge drawn from the tree
    fair_share: float = 0.01  # of the traffic; a src's events count for less beyond it
    lesson_share: float = 0.25  # of the events, when there is no time to spare
    blend_rate: float = 0.055
    trait_rate: float = 0.02
    focus: float = 0.3  # 0 fits the whole ranking; more fits its top
    muted: int = 0  # a bit for each part that is left out


SRC_RATE, DST_RATE, REPLAY, FAIR_SHARE, LESSON_SHARE, BLEND_RATE, TRAIT_RATE, FOCUS, MUTED = range(
    9
)
