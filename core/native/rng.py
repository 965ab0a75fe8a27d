"""Random numbers: a stream whose state is one integer, and numbers fixed by an id."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edgewake.core.native.jit import routine
from edgewake.core.native.structs import Array, Struct

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(eq=False)
class Rng(Struct):
    """A SplitMix64 generator."""

    state: Array  # one uint64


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
def random_bits(rng: Rng) -> int:
    """Draw 63 bits."""
    rng.state[0] += _GOLDEN
    return scramble(rng.state[0])


@routine
def random_below(rng: Rng, limit: int) -> int:
    """Draw an integer from 0 to `limit` - 1, for a limit below 2**31."""
    return (random_bits(rng) >> 31) * limit >> 32


@routine
def random_unit(rng: Rng) -> float:
    """Draw a number in [0, 1)."""
    return (random_bits(rng) >> 10) * 2.0**-53


@routine
def hashed_unit(key: int, seed: int, index: int) -> float:
    """Return a number in [-1, 1) that depends on the arguments alone."""
    return (scramble_pair(scramble_pair(seed, key), index) >> 10) * 2.0**-52 - 1.0
