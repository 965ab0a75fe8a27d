"""When to commit, on a clock that the test moves."""

from dataclasses import dataclass

import pytest

from edgewake.worker.schedule import CommitSchedule
from tests.support.manual_clock import ManualClock

DAY = 86_400.0


@dataclass
class Work:
    uncommitted: bool = True
    behind: bool = False
    full: bool = False

    def is_at_limit(self):
        return self.full

    def has_uncommitted_work(self):
        return self.uncommitted

    def is_behind(self):
        return self.behind


def just_committed(interval=0.1, in_group=False, retention=DAY):
    clock = ManualClock()
    schedule = CommitSchedule(interval, in_group, retention, clock)
    schedule.note_commit(clock.monotonic())
    return schedule, clock


@pytest.mark.parametrize("work", [Work(uncommitted=False), Work(behind=True)])
def test_the_first_commit_is_due_at_once(work):
    assert CommitSchedule(60, False, DAY, ManualClock()).is_due(work)


@pytest.mark.parametrize(
    ("work", "options", "seconds"),
    [
        pytest.param(Work(), {}, 0.1, id="caught up"),
        pytest.param(Work(behind=True), {}, 10, id="behind, alone"),
        pytest.param(Work(behind=True), {"in_group": True}, 0.25, id="behind, in a group"),
        pytest.param(Work(behind=True), {"interval": 30}, 30, id="behind, with a long interval"),
        pytest.param(Work(behind=True), {"retention": 8}, 1, id="behind, with brief tombstones"),
        pytest.param(Work(uncommitted=False), {}, 600, id="idle"),
        pytest.param(Work(uncommitted=False), {"retention": 80}, 10, id="idle, brief tombstones"),
    ],
)
def test_the_next_commit_is_due_after_its_interval_and_not_before(work, options, seconds):
    schedule, clock = just_committed(**options)
    clock.advance(seconds - 0.001)
    assert not schedule.is_due(work)
    clock.advance(0.002)
    assert schedule.is_due(work)


def test_too_much_dirty_state_does_not_wait():
    schedule, _ = just_committed()
    assert not schedule.is_due(Work(behind=True))
    assert schedule.is_due(Work(behind=True, full=True))


def test_a_slow_commit_does_not_delay_the_next():
    schedule, clock = just_committed()
    began = clock.monotonic()
    clock.advance(0.5)
    schedule.note_commit(began)
    assert schedule.is_due(Work())


@pytest.mark.parametrize(("elapsed", "wait"), [(0, 0.1), (0.97, 0.03), (5, 0.1)])
def test_waiting_for_input_ends_when_a_commit_falls_due_and_never_spins(elapsed, wait):
    schedule, clock = just_committed(interval=1)
    clock.advance(elapsed)
    assert schedule.longest_wait() == pytest.approx(wait)
