"""What every model must do as a `ModelState`. A model's tests run each of CHECKS on a Subject."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgewake.core.protocol import ALL, Publication, Saved

DRIFT = 0.05
MAX_VALUE = 512 * 1024


class Subject(NamedTuple):
    """A model of a lone worker, and a stream for it."""

    new: Callable  # (seed) -> a ledger with a drift of DRIFT, not yet loaded
    feed: Callable  # (ledger, start, stop): apply these events of the stream
    events: int
    vectors: Callable  # (ledger) -> {(role, id): vector}


class Topics:
    """What Kafka would hold after compaction."""

    def __init__(self):
        self.private, self.shared, self.output, self.seen = {}, {}, {}, {}

    def commit(self, ledger, hurry=False):
        publication = ledger.publish(hurry)
        changes = ledger.save(ALL).with_publication(publication)
        if publication.seen:
            self.seen |= zip(publication.vectors[0].ids, publication.seen, strict=True)
        assert all(len(set(each.keys)) == len(each.keys) for each in changes[:2])
        return self.store(changes)

    def store(self, changes):
        for topic, records in ((self.private, changes.private), (self.shared, changes.shared)):
            for shard, key, value in zip(*records, strict=True):
                assert key[0] != 0
                if value is None:
                    topic.pop((shard, key), None)
                else:
                    assert len(value) < MAX_VALUE
                    topic[shard, key] = value
        for role, ids, rows, ts, gone in changes.vectors:
            assert np.isfinite(rows).all()
            assert np.isfinite(ts).all()
            assert len({*ids, *gone}) == len(ids) + len(gone)
            self.output.update({(role, name): row for name, row in zip(ids, rows, strict=True)})
            for name in gone:
                del self.output[role, name]
                self.seen.pop(name if role == "src" else None, None)
        return changes

    def settle(self, ledger):
        for _ in range(1000):
            if not ledger.unsettled():
                return
            self.commit(ledger, hurry=True)
        raise AssertionError("the changes never end")

    def restore(self, ledger, owned=None, seed=0):
        """Load a model with the records in a random order, in batches."""
        by_shard = defaultdict(list)
        for topic in (self.private, self.shared):
            for (shard, key), value in topic.items():
                if topic is self.shared or owned is None or shard in owned:
                    by_shard[shard].append((key, value))
        random = np.random.default_rng(seed)
        for shard in random.permutation(list(by_shard)).tolist():
            records = by_shard[shard]
            for part in np.array_split(random.permutation(len(records)), min(3, len(records))):
                ledger.load(shard, *map(list, zip(*(records[i] for i in part), strict=True)))
        ledger.finish_load()
        return ledger

    def mention(self, name):
        """Say whether an id is anywhere in the topics."""
        records = (*self.private.items(), *self.shared.items())
        stored = any(name.encode() in key + value for (_, key), value in records)
        return stored or any(name == each for _, each in self.output)


def assert_published(output, vectors):
    assert output.keys() == vectors.keys()
    for key, vector in vectors.items():
        assert np.linalg.norm(output[key] - vector) <= 1.001 * DRIFT * np.linalg.norm(vector), key


def _cuts(subject, count, seed):
    inner = np.random.default_rng(seed).choice(np.arange(1, subject.events), count, replace=False)
    return itertools.pairwise([0, *sorted(inner.tolist()), subject.events])


def _undisturbed(subject, seed=0):
    ledger = Topics().restore(subject.new(seed))
    subject.feed(ledger, 0, subject.events)
    return ledger


def the_seed_decides_the_model(subject):
    first, again, other = (_undisturbed(subject, seed).digest() for seed in (0, 0, 1))
    assert first == again
    assert first != other


def batches_and_commits_leave_no_trace(subject):
    topics = Topics()
    ledger = topics.restore(subject.new(0))
    for i, (start, stop) in enumerate(_cuts(subject, 40, seed=1)):
        subject.feed(ledger, start, stop)
        if i % 3:
            topics.commit(ledger)
    assert ledger.digest() == _undisturbed(subject).digest()


def it_resumes_from_any_commit_bit_for_bit(subject):
    topics = Topics()
    ledger = topics.restore(subject.new(0))
    for i, (start, stop) in enumerate(_cuts(subject, 15, seed=2)):
        subject.feed(ledger, start, stop)
        topics.commit(ledger)
        if i % 3:
            digest, counts = ledger.digest(), ledger.counts()
            ledger = topics.restore(subject.new(0), seed=i)
            assert (ledger.digest(), ledger.counts()) == (digest, counts)
    assert ledger.digest() == _undisturbed(subject).digest()


def the_output_is_the_model_within_the_drift(subject):
    topics = Topics()
    ledger = topics.restore(subject.new(0))
    for i, (start, stop) in enumerate(_cuts(subject, 30, seed=3)):
        subject.feed(ledger, start, stop)
        ledger.train(500)
        topics.commit(ledger)
        if i % 7 == 0:
            ledger = topics.restore(subject.new(0), seed=i)
    topics.settle(ledger)
    assert_published(topics.output, subject.vectors(ledger))


def a_flushed_model_writes_nothing(subject):
    topics, ledger = Topics(), _undisturbed(subject)
    assert ledger.unsettled()
    topics.settle(ledger)
    private, shared, mail, vectors = ledger.changes()
    assert (private.keys, shared.keys, mail) == ([], [], [])
    assert not any(each.ids or each.gone for each in vectors)


def _records(saved):
    return saved.with_publication(Publication([], [], 0, False))


def a_checkpoint_taken_in_slices_while_it_learns_restores_it(subject):
    topics, cuts = Topics(), list(_cuts(subject, 70, seed=4))
    ledger, slices, checked = topics.restore(subject.new(0)), 0, 0
    for i, (start, stop) in enumerate(cuts):
        subject.feed(ledger, start, stop)
        ledger.train(100)
        outdated = ledger.publish().outdated
        if slices or i % 20 == 19:
            saved, slices = ledger.save(2 * outdated + 10), slices + 1
            topics.store(_records(saved))
            if saved.done:
                assert topics.restore(subject.new(0)).digest() == ledger.digest()
                slices, checked = 0, checked + (slices > 1)
    assert checked


def a_rewrite_needs_no_earlier_record(subject):
    old, new, half = Topics(), Topics(), subject.events // 2
    ledger = old.restore(subject.new(0))
    subject.feed(ledger, 0, half)
    old.commit(ledger)
    ledger.start_rewrite()
    for start in range(half, subject.events, step := subject.events // 80):
        subject.feed(ledger, start, start + step)
        ledger.publish()
        slices = [rewritten := ledger.rewrite(50)]
        if rewritten.done or start // step % 3 == 0:
            slices.append(ledger.save(ALL))
        for saved, topics in itertools.product(slices, (old, new)):
            topics.store(_records(saved))
        if len(slices) > 1:
            assert old.restore(subject.new(0)).digest() == ledger.digest()
        if rewritten.done:
            break
    assert start > half
    assert new.restore(subject.new(0)).digest() == ledger.digest()


def a_journal_that_gives_other_floats_still_leaves_the_output_right(subject):
    """Another seed stands in for another CPU."""
    topics, half = Topics(), subject.events // 2
    ledger = topics.restore(subject.new(0))
    subject.feed(ledger, 0, half)
    topics.settle(ledger)
    successor, nothing = topics.restore(subject.new(1)), Saved([], [], False)
    for start in range(half, subject.events, subject.events // 10):
        for each in (ledger, successor):
            subject.feed(each, start, start + subject.events // 10)
        topics.store(nothing.with_publication(ledger.publish()))
        successor.assume_published()

    topics.store(_records(successor.save(ALL)))  # what is owed outlives another restart
    successor = topics.restore(subject.new(1))
    topics.settle(successor)
    assert_published(topics.output, subject.vectors(successor))


def dirty_bytes_and_dirty_vectors_are_bounds(subject):
    topics = Topics()
    ledger = topics.restore(subject.new(0))
    subject.feed(ledger, 0, subject.events)
    most_bytes, most_vectors = ledger.dirty_bytes(), ledger.dirty_vectors()
    private, shared, _, vectors = topics.commit(ledger)
    strings = [*private.keys, *private.values, *shared.keys, *shared.values]
    strings += [name for each in vectors for name in each.ids + each.gone]
    numbers = sum(each.rows.nbytes + each.ts.nbytes for each in vectors)
    assert 0 < sum(map(len, filter(None, strings))) + numbers <= most_bytes
    assert 0 < sum(len(each.ids + each.gone) for each in vectors) <= most_vectors


CHECKS = [
    a_checkpoint_taken_in_slices_while_it_learns_restores_it,
    a_rewrite_needs_no_earlier_record,
    a_journal_that_gives_other_floats_still_leaves_the_output_right,
    dirty_bytes_and_dirty_vectors_are_bounds,
    the_seed_decides_the_model,
    batches_and_commits_leave_no_trace,
    it_resumes_from_any_commit_bit_for_bit,
    the_output_is_the_model_within_the_drift,
    a_flushed_model_writes_nothing,
]
