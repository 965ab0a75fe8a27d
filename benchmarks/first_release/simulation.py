"""A deployment in memory, whose models live in the Python of any release."""

import pickle
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from confluent_kafka import murmur2

COMMIT_EVERY = 140  # events, as at 1,400 a second


class Call(Protocol):
    def __call__(self, ownership: object, method: str, *arguments: Any) -> Any: ...


@contextmanager
def models_in(python: Path) -> Iterator[Call]:
    command = [python, "-I", Path(__file__).with_name("child.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:

        def call(ownership: object, method: str, *arguments: Any) -> Any:
            pickle.dump((ownership, method, arguments), child.stdin)
            child.stdin.flush()
            return pickle.load(child.stdout)

        yield call


class Simulation:
    """A model for `rank_model` that answers from its output topic. Each worker owns one shard.

    A worker reads what the others committed just before it applies its next events.
    """

    def __init__(self, call: Call, workers: int) -> None:
        self._owners = [(workers, (shard,), 1) for shard in range(workers)]
        self._records: list[dict[bytes, bytes]] = [{} for _ in range(workers)]
        self._output: dict[str, dict[str, np.ndarray]] = {"src": {}, "dst": {}}
        self._waiting: list[tuple[str, str, float]] = []
        self.start_in(call)

    def start_in(self, call: Call) -> None:
        """Start the workers of a new deployment, or restart a lone one, in some release."""
        self._call = call
        for shard, (owner, records) in enumerate(zip(self._owners, self._records, strict=True)):
            call(owner, "new")
            if records:
                call(owner, "load", shard, [*records], [*records.values()])
            call(owner, "finish_load")

    def learn(self, src: list[str], dst: list[str], ts: list[float], _weight: object) -> None:
        self._waiting += zip(src, dst, ts, strict=True)
        whole = len(self._waiting) - len(self._waiting) % COMMIT_EVERY
        for start in range(0, whole, COMMIT_EVERY):
            self._apply(self._waiting[start : start + COMMIT_EVERY])
            self._commit()
        del self._waiting[:whole]

    def src_vectors(self, ids: list[str]) -> np.ndarray:
        return self._vectors("src", ids)

    def dst_vectors(self, ids: list[str]) -> np.ndarray:
        return self._vectors("dst", ids)

    def _vectors(self, role: str, ids: list[str]) -> np.ndarray:
        unknown = np.zeros(128, np.float32)
        return np.array([self._output[role].get(node, unknown) for node in ids])

    def _apply(self, events: list[tuple[str, str, float]]) -> None:
        by_owner = defaultdict(list)
        for event in events:
            by_owner[self._owners[murmur2(event[0].encode(), len(self._owners))]].append(event)
        for owner, own in by_owner.items():
            src, dst, ts = zip(*own, strict=True)
            weight, op = np.ones(len(own), np.float32), np.zeros(len(own), np.uint8)
            self._call(owner, "apply", src, dst, np.array(ts), weight, op)

    def _commit(self) -> None:
        commits = [self._call(owner, "changes") for owner in self._owners]
        for shard, (private, shared, messages, vectors) in enumerate(commits):
            for _, key, value in (*zip(*private, strict=True), *zip(*shared, strict=True)):
                if value is None:
                    self._records[shard].pop(key, None)
                else:
                    self._records[shard][key] = value
            for role, ids, rows, _, _ in vectors:
                self._output[role].update(zip(ids, rows, strict=True))
            for to, message in messages:
                self._call(self._owners[to], "receive", to, message)
            for other in set(self._owners) - {self._owners[shard]}:
                self._call(other, "follow", shard, shared.keys, shared.values)
