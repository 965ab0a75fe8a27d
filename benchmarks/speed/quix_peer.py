"""What a user would build instead: Quix Streams, exactly once, around a numpy SGD step.

Runs in the peer's environment as `quix_peer.py BROKERS NAME STATE_DIR EVENTS STEPS`, and prints
the seconds from its first event to the end of its last commit.

It is given every advantage. State in Quix is private to a message key, so its input has one key
and needs no repartitioning. Rows are raw bytes, and are read from the store only once. It keeps
no edges and no sampler: later steps take a recent edge at random. Its vectors have 40 numbers.
"""

import random
import sys
import time

import msgpack
import numpy as np
from quixstreams import Application, State
from quixstreams.models import Serializer

DIM = 40
NEGATIVES = 5
RATE = np.float32(0.05)
RECENT = 600
TARGETS = np.array([1] + [0] * NEGATIVES, np.float32)


class Factors:
    """Matrix factorisation with negative sampling, whose rows live in a Quix state store."""

    def __init__(self, steps: int) -> None:
        self.began = 0.0
        self._steps = steps
        self._random = np.random.default_rng(0)
        self._rows = np.empty((1 << 21, DIM), np.float32)
        self._keys: list[str] = []
        self._slots: dict[str, int] = {}
        self._recent_src: list[int] = []
        self._recent_dst: list[int] = []

    def learn(self, event: dict, state: State) -> list[dict]:
        """Train, store each changed row once, and return the two vectors to publish."""
        self.began = self.began or time.monotonic()
        src, dst = (
            self._slot(f"src:{event['src']}", state),
            self._slot(f"dst:{event['dst']}", state),
        )
        self._recent_src.append(src)
        self._recent_dst.append(dst)
        if len(self._recent_dst) > RECENT:
            del self._recent_src[0], self._recent_dst[0]
        changed = set(self._step(src, dst))
        for _ in range(self._steps - 1):
            edge = random.randrange(len(self._recent_dst))
            changed.update(self._step(self._recent_src[edge], self._recent_dst[edge]))
        for slot in changed:
            state.set_bytes(self._keys[slot], self._rows[slot].tobytes())
        return [self._vector(slot, event["ts"]) for slot in (src, dst)]

    def _step(self, src: int, dst: int) -> list[int]:
        slots = [dst, *random.choices(self._recent_dst, k=NEGATIVES)]
        user, items = self._rows[src], self._rows.take(slots, axis=0)
        errors = (TARGETS - items.dot(user)) * RATE
        self._rows[slots] = items + errors[:, None] * user
        user += errors.dot(items)
        return [src, *slots]

    def _slot(self, key: str, state: State) -> int:
        if (slot := self._slots.get(key)) is None:
            slot = self._slots[key] = len(self._keys)
            self._keys.append(key)
            stored = state.get_bytes(key)
            self._rows[slot] = (
                np.frombuffer(stored, np.float32) if stored else self._random.normal(0, 0.1, DIM)
            )
        return slot

    def _vector(self, slot: int, ts: float) -> dict:
        role, _, node = self._keys[slot].partition(":")
        return {"id": node, "role": role, "vector": self._rows[slot].tobytes(), "ts": ts}


class _Packed(Serializer):
    def __call__(self, value: dict, ctx: object) -> bytes:
        return msgpack.packb(value)


def main(brokers: str, name: str, state_dir: str, events: str, steps: str) -> None:
    app = Application(
        brokers,
        consumer_group=name,
        processing_guarantee="exactly-once",
        auto_offset_reset="earliest",
        state_dir=state_dir,
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        loglevel="WARNING",
    )
    factors = Factors(int(steps))
    frame = app.dataframe(app.topic(f"{name}-events", value_deserializer="json"))
    frame = frame.apply(factors.learn, stateful=True, expand=True)
    output = app.topic(f"{name}-vectors", key_serializer="str", value_serializer=_Packed())
    frame.to_topic(output, key=lambda vector: f"{vector['role']}:{vector['id']}")
    app.run(count=2 * int(events), collect=False)
    print(time.monotonic() - factors.began)


if __name__ == "__main__":
    main(*sys.argv[1:])
