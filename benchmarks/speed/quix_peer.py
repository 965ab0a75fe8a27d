"""What a user would build instead: Quix Streams, exactly once, around a numpy SGD step.

Runs in the peer's environment as `quix_peer.py BROKERS NAME STATE_DIR EVENTS STEPS COMMIT_EVERY`,
and prints the seconds from its first event to the end of its last commit.

It coalesces as edgewake does: it commits once in COMMIT_EVERY events, and stores a changed row, and
publishes a node's vector, once in a commit.

It is given every advantage. State in Quix is private to a message key, so its input has one key
and needs no repartitioning. Rows are raw bytes, and are read from the store only once. It keeps
no edges and no sampler: later steps take a recent edge at random. Its vectors have 40 numbers.
"""

import math
import random
import sys
import time
from collections.abc import Iterable, Iterator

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
        self._changed: set[int] = set()
        self._unpublished: dict[int, float] = {}
        self._steps = steps
        self._random = np.random.default_rng(0)
        self._rows = np.empty((1 << 21, DIM), np.float32)
        self._keys: list[str] = []
        self._slots: dict[str, int] = {}
        self._recent_src: list[int] = []
        self._recent_dst: list[int] = []

    def learn(self, event: dict, state: State) -> None:
        src, dst = (
            self._slot(f"src:{event['src']}", state),
            self._slot(f"dst:{event['dst']}", state),
        )
        self._recent_src.append(src)
        self._recent_dst.append(dst)
        if len(self._recent_dst) > RECENT:
            del self._recent_src[0], self._recent_dst[0]
        self._changed.update(self._step(src, dst))
        for _ in range(self._steps - 1):
            edge = random.randrange(len(self._recent_dst))
            self._changed.update(self._step(self._recent_src[edge], self._recent_dst[edge]))
        self._unpublished[src] = self._unpublished[dst] = event["ts"]

    def flush(self, state: State) -> Iterator[dict]:
        """Store the rows that changed, and return the vectors of the nodes that had events."""
        for slot in self._changed:
            state.set_bytes(self._keys[slot], self._rows[slot].tobytes())
        unpublished, self._unpublished, self._changed = self._unpublished, {}, set()
        return (self._vector(slot, ts) for slot, ts in unpublished.items())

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


def main(
    brokers: str, name: str, state_dir: str, events: int, steps: int, commit_every: int
) -> None:
    app = Application(
        brokers,
        consumer_group=name,
        processing_guarantee="exactly-once",
        commit_interval=math.inf,
        commit_every=commit_every,
        auto_offset_reset="earliest",
        state_dir=state_dir,
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        loglevel="WARNING",
    )
    factors, learned, began = Factors(steps), 0, 0.0

    def process(event: dict, state: State) -> Iterable[dict]:
        nonlocal learned, began
        learned, began = learned + 1, began or time.monotonic()
        factors.learn(event, state)
        if learned == events:
            app.stop()
        return factors.flush(state) if learned == events or not learned % commit_every else ()

    frame = app.dataframe(app.topic(f"{name}-events", value_deserializer="json"))
    frame = frame.apply(process, stateful=True, expand=True)
    output = app.topic(f"{name}-vectors", key_serializer="str", value_serializer=_Packed())
    frame.to_topic(output, key=lambda vector: f"{vector['role']}:{vector['id']}")
    app.run()
    print(time.monotonic() - began)


if __name__ == "__main__":
    main(*sys.argv[1:4], *map(int, sys.argv[4:]))
