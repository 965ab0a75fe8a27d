"""What every model must do as a `Model`. A model's tests run each of CHECKS on a Subject."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgewake.core.protocol import ALL, Publication, Saved
from edgewake.core.records import RecordColumns
from edgewake.schemas.stored.changelog import Records

DRIFT = 0.05
MAX_VALUE = 512 * 1024


class Subject(NamedTuple):
    """A model of a lone worker, and a stream for it."""

    new: Callable  # (seed) -> a model with a drift of DRIFT, not yet loaded
    feed: Callable  # (model, start, stop): apply these events of the stream
    events: int
    vectors: Callable  # (model) -> {(role, id): vector}


class Commit(NamedTuple):
    """All that one commit carries."""

    private: Records
    shared: Records
    mail: list
    vectors: list

    @classmethod
    def of(cls, saved=Saved([], [], False), publication=Publication([], 0, {})):  # noqa: B008
        records = (Records(*RecordColumns.concatenate(parts).to_lists()) for parts in saved[:2])
        return cls(*records, list(publication.mail), publication.vectors)


def commit_of(model, hurry=False, full=True):
    publication = model.publish(hurry, full=full)
    return Commit.of(model.save_records(ALL), publication)


class Topics:
    """What Kafka would hold after compaction."""

    def __init__(self):
        self.private, self.shared, self.output, self.fields = {}, {}, {}, {}

    def commit(self, model, hurry=False, full=True):
        changes = commit_of(model, hurry, full)
        assert all(len(set(each.keys)) == len(each.keys) for each in changes[:2])
        return self.store(changes)

    def store(self, changes):
        for topic, records in ((self.private, changes.private), (self.shared, changes.shared)):
            for shard, key, value in zip(*records, strict=True):
                if value is None:
                    topic.pop((shard, key), None)
                else:
                    assert len(value) < MAX_VALUE
                    topic[shard, key] = value
        for role, ids, rows, ts, gone, fields, _ in changes.vectors:
            for at, name in enumerate(ids):
                self.fields[role, name] = {field: column[at] for field, column in fields.items()}
            assert np.isfinite(rows).all()
            assert np.isfinite(ts).all()
            assert len({*ids, *gone}) == len(ids) + len(gone)
            self.output.update({(role, name): row for name, row in zip(ids, rows, strict=True)})
            for name in gone:
                del self.output[role, name], self.fields[role, name]
        return changes

    def field(self, role, field):
        return {name: one.get(field) for (own, name), one in self.fields.items() if own == role}

    def settle(self, model):
        for _ in range(1000):
            if not model.unsettled():
                return
            self.commit(model, hurry=True)
        raise AssertionError("the changes never end")

    def restore(self, model, owned=None, seed=0):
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
                model.load_records(*RecordColumns.of_rows([(shard, *records[i]) for i in part]))
        model.finish_load()
        return model

    def mention(self, name):
        """Say whether an id is anywhere in the topics."""
        records = (*self.private.items(), *self.shared.items())
        stored = any(name.encode() in key + value for (_, key), value in records)
        return stored or name in repr(self.fields)


def assert_published(output, vectors):
    assert output.keys() == vectors.keys()
    for key, vector in vectors.items():
        assert np.linalg.norm(output[key] - vector) <= 1.001 * DRIFT * np.linalg.norm(vector), key


def _cuts(subject, count, seed):
    inner = np.random.default_rng(seed).choice(np.arange(1, subject.events), count, replace=False)
    return itertools.pairwise([0, *sorted(inner.tolist()), subject.events])


def _undisturbed(subject, seed=0):
    model = Topics().restore(subject.new(seed))
    subject.feed(model, 0, subject.events)
    return model


def the_seed_decides_the_model(subject):
    first, again, other = (_undisturbed(subject, seed).digest() for seed in (0, 0, 1))
    assert first == again
    assert first != other


def batches_and_commits_leave_no_trace(subject):
    topics = Topics()
    model = topics.restore(subject.new(0))
    for i, (start, stop) in enumerate(_cuts(subject, 40, seed=1)):
        subject.feed(model, start, stop)
        if i % 3:
            topics.commit(model, full=i % 2 == 0)
    assert model.digest() == _undisturbed(subject).digest()


def it_resumes_from_any_commit_bit_for_bit(subject):
    topics = Topics()
    model = topics.restore(subject.new(0))
    for i, (start, stop) in enumerate(_cuts(subject, 15, seed=2)):
        subject.feed(model, start, stop)
        topics.commit(model)
        if i % 3:
            digest, counts = model.digest(), model.counts()
            model = topics.restore(subject.new(0), seed=i)
            assert (model.digest(), model.counts()) == (digest, counts)
    assert model.digest() == _undisturbed(subject).digest()


def the_output_is_the_model_within_the_drift(subject):
    topics = Topics()
    model = topics.restore(subject.new(0))
    for i, (start, stop) in enumerate(_cuts(subject, 30, seed=3)):
        subject.feed(model, start, stop)
        model.train(500)
        topics.commit(model, full=i % 7 in (0, 3))
        if i % 7 == 0:
            model = topics.restore(subject.new(0), seed=i)
    topics.settle(model)
    assert_published(topics.output, subject.vectors(model))


def a_flushed_model_writes_nothing(subject):
    topics, model = Topics(), _undisturbed(subject)
    assert model.unsettled()
    topics.settle(model)
    private, shared, mail, vectors = commit_of(model)
    assert (private.keys, shared.keys, mail) == ([], [], [])
    assert not any(each.ids or each.gone for each in vectors)


def a_checkpoint_taken_in_slices_while_it_learns_restores_it(subject):
    topics, cuts = Topics(), list(_cuts(subject, 70, seed=4))
    model, slices, checked = topics.restore(subject.new(0)), 0, 0
    for i, (start, stop) in enumerate(cuts):
        subject.feed(model, start, stop)
        model.train(100)
        outdated = model.publish().outdated
        if slices or i % 20 == 19:
            saved, slices = model.save_records(2 * outdated + 10), slices + 1
            topics.store(Commit.of(saved))
            if saved.done:
                assert topics.restore(subject.new(0)).digest() == model.digest()
                slices, checked = 0, checked + (slices > 1)
    assert checked


def a_rewrite_needs_no_earlier_record(subject):
    old, new, half = Topics(), Topics(), subject.events // 2
    model = old.restore(subject.new(0))
    subject.feed(model, 0, half)
    old.commit(model)
    rewrite = model.rewrite()
    for start in range(half, subject.events, step := subject.events // 80):
        subject.feed(model, start, start + step)
        model.publish()
        slices = [rewritten := rewrite(50)]
        if rewritten.done or start // step % 3 == 0:
            slices.append(model.save_records(ALL))
        for saved, topics in itertools.product(slices, (old, new)):
            topics.store(Commit.of(saved))
        if len(slices) > 1:
            assert old.restore(subject.new(0)).digest() == model.digest()
        if rewritten.done:
            break
    assert start > half
    assert new.restore(subject.new(0)).digest() == model.digest()


def a_journal_that_gives_other_floats_still_leaves_the_output_right(subject):
    """Another seed stands in for another CPU."""
    topics, half = Topics(), subject.events // 2
    model = topics.restore(subject.new(0))
    subject.feed(model, 0, half)
    topics.settle(model)
    successor = topics.restore(subject.new(1))
    for start in range(half, subject.events, subject.events // 10):
        for each in (model, successor):
            subject.feed(each, start, start + subject.events // 10)
        topics.store(Commit.of(publication=model.publish()))
        successor.assume_published()

    topics.store(Commit.of(successor.save_records(ALL)))  # what is owed outlives another restart
    successor = topics.restore(subject.new(1))
    topics.settle(successor)
    assert_published(topics.output, subject.vectors(successor))


def what_is_said_to_be_dirty_is_a_bound(subject):
    topics = Topics()
    model = topics.restore(subject.new(0))
    subject.feed(model, 0, subject.events)
    most_bytes, most_vectors, _ = model.dirty()
    private, shared, _, vectors = topics.commit(model)
    strings = [*private.keys, *private.values, *shared.keys, *shared.values]
    strings += [name for each in vectors for name in each.ids + each.gone]
    numbers = sum(each.rows.nbytes + each.ts.nbytes for each in vectors)
    assert 0 < sum(map(len, filter(None, strings))) + numbers <= most_bytes
    assert 0 < sum(len(each.ids + each.gone) for each in vectors) <= most_vectors


CHECKS = [
    a_checkpoint_taken_in_slices_while_it_learns_restores_it,
    a_rewrite_needs_no_earlier_record,
    a_journal_that_gives_other_floats_still_leaves_the_output_right,
    what_is_said_to_be_dirty_is_a_bound,
    the_seed_decides_the_model,
    batches_and_commits_leave_no_trace,
    it_resumes_from_any_commit_bit_for_bit,
    the_output_is_the_model_within_the_drift,
    a_flushed_model_writes_nothing,
]
