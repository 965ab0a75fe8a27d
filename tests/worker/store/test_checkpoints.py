"""What each commit stores, with a real model and RocksDB, and no broker."""

from collections import defaultdict, deque
from contextlib import closing

import pytest

from edgewake.core.protocol import Ownership
from edgewake.schemas.events import erasing
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.changelog import BLOCK, ENTRY, numbered_key
from edgewake.schemas.stored.manifest import Journal, RecordCounts
from edgewake.worker.kafka.topics import Layout, Topics
from edgewake.worker.model import make_model
from edgewake.worker.store import checkpoints
from edgewake.worker.store.checkpoints import Checkpoints
from edgewake.worker.store.disk import Disk, StateFolder, StoredOffset
from edgewake.worker.store.loading import latest_records, named_blocks, run_journal
from edgewake.worker.store.manifests import Manifests, Progress
from edgewake.worker.store.restore import Start
from tests.core.edge.edge_streams import clubs, stream_of

SETTINGS = Settings(name="news", topic="clicks")
TOPICS = Topics.of(SETTINGS)
LAYOUT = Layout(TOPICS, 2, 2, dict.fromkeys(TOPICS.lasting, "id"))
LONE, MEMBER = (0, 1), (0,)
EVENTS = clubs(2_000).events()
HOUR = 3_600


class Store:
    """A task's model and checkpoints. `kafka` has the latest value of each key that it wrote."""

    def __init__(self, disk, owned):
        self.disk, self.owned, self.kafka, self.now = disk, owned, {}, 1.0
        self.committed, self.ends = {}, defaultdict(int)
        partitions = [(topic, k) for topic in (TOPICS.changelog, TOPICS.shared) for k in owned]
        disk.write({}, dict.fromkeys(partitions, StoredOffset(0, 0.0)))
        self.restart()
        self.commit()

    def restored(self):
        model = make_model(SETTINGS, Ownership(2, self.owned))
        for partition, blocks in named_blocks(TOPICS, self.committed).items():
            for records in latest_records(self.disk, partition, blocks):
                model.load_records(records)
        model.finish_load()
        journal = self.committed[0].journal if self.committed else Journal()
        deque(run_journal(model, self.disk, TOPICS, journal))
        return model

    def restart(self):
        self.model, owner = self.restored(), Ownership(2, self.owned)
        start = Start(owner, dict(self.committed), {}, {}, None, False, False, frozenset(), None)
        self.manifests = Manifests(SETTINGS, LAYOUT, start)
        self.checkpoints = Checkpoints(LAYOUT, self.disk, start, self.model)

    def apply(self, events):
        here, _ = self.model.replica.route(events)
        with self.checkpoints.journal.recording(here):
            self.model.apply(here)

    def commit(self, events=(), closing=False):
        if events:
            self.apply(events)
        stored = self.checkpoints.store(self.model.publish(), self.now, closing)
        progress = Progress({}, dict.fromkeys(self.owned, 0), False, False, RecordCounts(), {}, "")
        self.committed |= self.manifests.draft(progress, self.checkpoints, bool(stored.checkpoint))
        for topic, records in stored.records.items():
            for shard, key, value in zip(*records, strict=True):
                self.ends[topic, shard] += 1
                self.kafka[topic, shard, key] = value
        self.kafka = {place: value for place, value in self.kafka.items() if value}
        ends = {partition: StoredOffset(end, self.now) for partition, end in self.ends.items()}
        self.disk.write(stored.records, ends)
        return stored

    def finish(self):
        """Commit with no input for as long as there is work. Return the checkpoints completed."""
        kinds = []
        while self.checkpoints.has_work(self.now):
            kinds.append(self.commit().checkpoint)
            assert len(kinds) < 200
        return [kind for kind in kinds if kind]

    def named(self):
        """The keys that the manifests name."""
        entries = self.committed[0].journal.numbers
        return {(TOPICS.changelog, 0, numbered_key(ENTRY, n)) for n in entries} | {
            (*partition, numbered_key(BLOCK, n))
            for partition, blocks in named_blocks(TOPICS, self.committed).items()
            for n in blocks.numbers
        }

    def holds(self, text):
        """Say whether any record has it, compressed or not."""
        records = (
            records.to_lists()[1:]
            for partition, blocks in named_blocks(TOPICS, self.committed).items()
            for n in blocks.numbers
            for records in latest_records(self.disk, partition, type(blocks)(n, n + 1))
        )
        plain = [one for keys, values in records for one in keys + values]
        return any(text in one for one in [*plain, *self.kafka.values()])


@pytest.fixture
def new_store(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "JOURNAL_SECONDS", 1e6)  # which no slow machine reaches
    with closing(StateFolder(tmp_path)) as folder, closing(Disk(folder, LAYOUT)) as disk:
        yield lambda owned=LONE: Store(disk, owned)


def kinds_written(stored):
    records = (one for each in stored.records.values() for one in zip(*each[1:], strict=True))
    return {key[:-8] for key, value in records if value}


def test_a_lone_worker_s_commit_stores_only_its_calls_and_they_restore_the_model(new_store):
    store = new_store()
    for start in range(0, 2_000, 500):
        stored = store.commit(EVENTS[start : start + 500])
        assert (stored.checkpoint, kinds_written(stored)) == (None, {ENTRY})
    assert store.restored().digest() == store.model.digest()
    assert not store.checkpoints.can_stop()


def test_a_member_of_a_group_completes_a_checkpoint_in_every_commit(new_store):
    store = new_store(MEMBER)
    for start in range(0, 2_000, 500):
        stored = store.commit(EVENTS[start : start + 500])
        assert (stored.checkpoint, kinds_written(stored)) == ("partial", {BLOCK})
        assert store.restored().counts() == store.model.counts()
    assert store.checkpoints.can_stop()


def test_closing_puts_the_journal_into_a_checkpoint_and_deletes_it(new_store):
    store = new_store()
    store.commit(EVENTS)
    assert store.commit(closing=True).checkpoint == "partial"
    assert not store.checkpoints.can_stop()
    for _ in range(2):
        store.commit(closing=True)
    assert store.checkpoints.can_stop()
    assert not any(key.startswith(ENTRY) for _, _, key in store.kafka)
    assert store.restored().digest() == store.model.digest()


def test_a_message_that_no_journal_holds_is_stored_by_the_very_next_commit(new_store, monkeypatch):
    monkeypatch.setattr(checkpoints, "SLICE", 1)
    store = new_store()
    store.commit(EVENTS[:1_900])
    store.checkpoints.journal.is_whole = False
    assert store.commit(EVENTS[1_900:1_901]).checkpoint == "partial"
    assert store.restored().digest() == store.model.digest()


@pytest.fixture
def copying(new_store, monkeypatch):
    """A lone worker whose journal is long, and which has just begun a checkpoint."""
    monkeypatch.setattr(checkpoints, "SLICE", 10)
    store = new_store()
    store.commit(EVENTS[:1_000])
    store.checkpoints.journal.stored = Journal(0, 1, checkpoints.JOURNAL_SECONDS, is_open=True)
    assert kinds_written(store.commit()) == {BLOCK}
    return store


def test_a_long_journal_is_copied_in_slices_and_every_commit_between_restores(copying):
    commits = 0
    while copying.checkpoints.is_copying:
        copying.commit(EVENTS[1_000 + commits : 1_001 + commits])
        assert copying.restored().digest() == copying.model.digest()
        commits += 1
    assert commits > 3
    assert not copying.committed[0].journal.numbers


def test_a_slice_that_is_copied_in_the_gap_goes_with_the_next_commit(copying, monkeypatch):
    store, kinds, in_commits = copying, [], 0
    save = store.model.save_records
    calls = []
    monkeypatch.setattr(store.model, "save_records", lambda most: calls.append(most) or save(most))
    for event in EVENTS[:200]:
        store.checkpoints.copy_ahead()
        before = len(calls)
        kinds.append(store.commit([event]).checkpoint)
        in_commits += len(calls) - before
        assert store.restored().digest() == store.model.digest()
        if kinds[-1]:
            break
    assert kinds[-1] == "partial"
    assert in_commits == 1 < len(calls)


def test_the_blocks_of_a_checkpoint_that_a_crash_cut_short_are_deleted(copying):
    copying.commit()
    digest = copying.model.digest()
    assert copying.kafka.keys() > copying.named()
    copying.restart()
    copying.finish()
    assert copying.kafka.keys() == copying.named()
    assert copying.restored().digest() == digest


def test_partial_checkpoints_that_outweigh_the_full_one_are_replaced(new_store, monkeypatch):
    monkeypatch.setattr(checkpoints, "LEAST_PARTIAL_BYTES", 0)
    store, sizes = new_store(MEMBER), []
    for _ in range(40):
        store.commit(EVENTS[:300])
        sizes.append(sum(map(len, store.kafka.values())))
    store.finish()
    assert max(sizes[20:]) < 1.5 * max(sizes[:20])
    assert store.kafka.keys() == store.named()
    assert store.restored().counts() == store.model.counts()


@pytest.mark.parametrize("restart", [False, True])
def test_an_erased_id_leaves_every_record_within_the_hour(new_store, restart):
    store = new_store()
    store.commit(EVENTS + stream_of(["secret"], ["a1"], ts=2_000).events(), closing=True)
    store.commit([erasing("src", "secret", 2_001)])
    store.commit()
    if restart:
        store.restart()
    store.now += HOUR - 1
    assert store.finish() == []
    assert store.holds(b"secret")
    store.now += 1
    assert "full" in store.finish()
    assert not store.holds(b"secret")
    assert store.kafka.keys() == store.named()
    assert store.restored().digest() == store.model.digest()
