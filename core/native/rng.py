"""Random numbers: a stream whose state is one integer, and numbers fixed by an id."""

from typing import Any

import numpy as np

from edgewake.core.edge.graph.arrays import FOREIGN, HOME, Graph
from edgewake.core.edge.sampling.segment_trees import select
from edgewake.core.native.jit import routine

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@routine
def scramble(value: Any) -> int:
    """Mix 64 bits as SplitMix64 does, and return 63 of them."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@routine
def scramble_pair(one: int, other: int) -> int:
    return scramble(np.uint64(one) * _GOLDEN + np.uint64(other))


@routine
def random_bits(g: Graph) -> int:
    """Draw 63 bits."""
    head = g.head[0]
    head.random += _GOLDEN
    return scramble(head.random)


@routine
def random_below(g: Graph, limit: int) -> int:
    """Draw an integer from 0 to `limit` - 1, for a limit below 2**31."""
    return (random_bits(g) >> 31) * limit >> 32


@routine
def random_unit(g: Graph) -> float:
    """Draw a number in [0, 1)."""
    return (random_bits(g) >> 10) * 2.0**-53


@routine
def hashed_unit(key: int, seed: int, index: int) -> float:
    """Return a number in [-1, 1) that depends on the arguments alone."""
    return (scramble_pair(scramble_pair(seed, key), index) >> 10) * 2.0**-52 - 1.0


@routine
def dst_count(g: Graph) -> int:
    count: int = g.outer.trees[HOME].live + g.outer.trees[FOREIGN].live
    return count


@routine
def random_dst(g: Graph) -> int:
    """Draw a dst uniformly. There must be one."""
    rank, at_home = random_below(g, dst_count(g)), g.outer.trees[HOME].live
    order, rank = (HOME, rank) if rank < at_home else (FOREIGN, rank - at_home)
    return select(g.outer, order, rank)
