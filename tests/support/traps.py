"""Runs a command with places at which a test can hold it. The product has no hooks for this.

A trap is a file beside the worker's state folder. The worker that reaches its stage renames it,
and stands still until the new file is gone; meanwhile the test kills it, pauses it or moves on.
"""

import functools
import importlib
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from edgewake.schemas.stored.changelog import BLOCK, ENTRY
from edgewake.worker import running
from edgewake.worker.commit import Commits
from edgewake.worker.loop import Worker
from edgewake.worker.publish.transaction import TransactionalProducer
from edgewake.worker.store import own_topics
from edgewake.worker.store import restore as restoring
from edgewake.worker.store.checkpoints import Stored
from edgewake.worker.store.disk import Disk
from edgewake.worker.store.restore import Restore

COMMIT_STAGES = ("begun", "half-produced", "flushed", "offsets-sent", "committed", "stored")
RESTORE_STAGES = ("copying", "loading")
# After a commit that has blocks which no manifest names yet; that completes a full checkpoint; and
# that deletes records which a full checkpoint replaced.
CHECKPOINT_STAGES = MID_CHECKPOINT, FULL, DELETING = ("mid-checkpoint", "full", "deleting")
COPYING_OTHERS = "copying-others"  # in a restore, the shared rows of other workers' shards
COPIED = "copied"  # in a restore, before it asks for the group's offsets
FINISHING_LOAD = "finishing-load"  # in a restore, inside the model's one long call
CLAIMING = "claiming"  # a new deployment has found its topics empty
IDLE_COMMIT = "idle"  # a commit that publishes nothing, before it begins
TOMBSTONE = "tombstone"  # a commit that publishes one, before it begins
SLOW_COPY = "slow"  # not a stage: slows a restore down for as long as it is set


def trap_file(state_dir: Path, stage: str, sprung: bool = False) -> Path:
    return state_dir.with_name(f"{state_dir.name}.{stage}.{'sprung' if sprung else 'set'}")


def install(constants: Mapping[str, object]) -> None:
    """Change this process, which is about to run a command.

    `constants` shrinks limits, such as `consume.feed.BATCH`.
    """
    for path, value in constants.items():
        module, name = path.rsplit(".", 1)
        package = "edgewake" if module.startswith("core.") else "edgewake.worker"
        _replace(importlib.import_module(f"{package}.{module}"), name, value)
    _replace(running, "compile_kernels", lambda _: None)  # the fork has them
    _Traps(Path(os.environ["EDGEWAKE_STATE_DIR"])).install()


class _Traps:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._changing = False  # whether the commit under way has any event or vector
        self._has_events = False

    def install(self) -> None:
        for method, stage in (
            ("_produce", "begun"),
            ("_produce_vectors", "half-produced"),
            ("_send_offsets", "flushed"),
            ("_end", "offsets-sent"),
        ):
            _wrap(TransactionalProducer, method, functools.partial(self._before, stage))
        _wrap(TransactionalProducer, "commit", self._commit)
        _wrap(Commits, "draft", self._draft)
        _wrap(own_topics, "claim_topics", self._claim)
        _wrap(Stored, "report", self._report)
        _wrap(Disk, "write", self._write)
        _wrap(restoring, "latest_records", self._load)
        _wrap(Restore, "_catch_up", self._catch_up)
        _wrap(Restore, "_start", self._start)
        _wrap(restoring, "make_model", self._make_model)
        _wrap(Worker, "step", _step_and_answer)

    def _before(self, stage: str, method: Callable, *arguments: object) -> object:
        if self._changing:
            self._reach(stage)
        return method(*arguments)

    def _draft(self, method: Callable, commits: Commits, progress, records, *others) -> None:
        self._has_events = records.counts.events > 0
        method(commits, progress, records, *others)

    def _commit(
        self, method: Callable, producer: TransactionalProducer, batch, generation
    ) -> object:
        changing = self._has_events or any(keys for _, keys, *_ in batch.vectors)
        if not changing:
            self._reach(IDLE_COMMIT)
        if any(None in values for _, _, values, _ in batch.vectors):
            self._reach(TOMBSTONE)
        self._changing = changing
        try:
            ends = method(producer, batch, generation)
        finally:
            self._changing = False
        _note_commit(batch)
        self._changing = changing
        return ends

    def _write(self, method: Callable, *arguments: object) -> None:
        changing, self._changing = self._changing, False
        if changing:
            self._reach("committed")
        method(*arguments)
        if changing:
            self._reach("stored")

    def _report(self, method: Callable, stored: Stored) -> None:
        method(stored)
        records = [
            one for _, *columns in stored.records.values() for one in zip(*columns, strict=True)
        ]
        if not stored.checkpoint and any(value and key.startswith(BLOCK) for key, value in records):
            self._reach(MID_CHECKPOINT)
        if stored.checkpoint == "full":
            self._reach(FULL)
        if any(value is None and not key.startswith(ENTRY) for key, value in records):
            self._reach(DELETING)

    def _load(self, function: Callable, *arguments: object) -> Iterator:
        for records in function(*arguments):
            self._reach("loading")
            yield records

    def _catch_up(self, method: Callable, restore: Restore, spans: dict) -> Iterator[None]:
        own = any(shard in restore.owned for _, shard in spans)
        for _ in method(restore, spans):
            self._reach("copying" if own else COPYING_OTHERS)
            if trap_file(self._state_dir, SLOW_COPY).exists():
                time.sleep(0.2)
            yield

    def _claim(self, function: Callable, *arguments: object) -> object:
        self._reach(CLAIMING)
        return function(*arguments)

    def _start(self, method: Callable, *arguments: object) -> object:
        self._reach(COPIED)
        return method(*arguments)

    def _make_model(self, function: Callable, *arguments: object) -> object:
        model = function(*arguments)
        if trap_file(self._state_dir, FINISHING_LOAD).exists():
            _wrap(model, "finish_load", self._finish_load)
        return model

    def _finish_load(self, method: Callable) -> None:
        self._reach(FINISHING_LOAD)
        method()

    def _reach(self, stage: str) -> None:
        trap = trap_file(self._state_dir, stage)
        if trap.exists():
            sprung = trap.rename(trap_file(self._state_dir, stage, sprung=True))
            while sprung.exists():
                time.sleep(0.02)


def _step_and_answer(method: Callable, worker: Worker) -> None:
    """Describe the model in memory, if the test has asked."""
    method(worker)
    question = Path("question")
    if worker.task and question.exists():
        model = worker.task.model
        memory = {"digest": worker.task.model.digest()}
        question.write_text(json.dumps(memory | {role: model.ids(role) for role in ("src", "dst")}))
        question.rename("answer")


def _note_commit(batch) -> None:
    """Note what this process committed, which Kafka's readers cannot tell from another's."""
    entry = {
        "keys": [key.decode() for _, keys, *_ in batch.vectors for key in keys],
        "bytes": sum(len(value or b"") for one in batch.sharded.values() for value in one.values),
    }
    with open("commits", "a") as commits:
        commits.write(json.dumps(entry) + "\n")


def _wrap(owner: object, name: str, wrapper: Callable) -> None:
    method = getattr(owner, name)
    _replace(owner, name, lambda *arguments: wrapper(method, *arguments))


def _replace(owner: object, name: str, value: object) -> None:
    assert hasattr(owner, name), f"{owner} has no {name}"
    setattr(owner, name, value)
