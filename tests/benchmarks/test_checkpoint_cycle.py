from collections import Counter

from benchmarks.speed.checkpoint_cycle import Cycle
from benchmarks.speed.timed_deployment import FULL_CHECKPOINTS, JOURNAL_SECONDS, PARTIAL_CHECKPOINTS

# Full checkpoints, partial ones, and the seconds of journal, in one scrape after another.
FIRST_CYCLE = [(0, 0, 5), (0, 0, 12), (0, 1, 1), (0, 1, 11), (0, 2, 1), (0, 2, 4), (1, 2, 1)]


def verdicts(cycle, scrapes):
    found = []
    for scrape in scrapes:
        names = (FULL_CHECKPOINTS, PARTIAL_CHECKPOINTS, JOURNAL_SECONDS)
        cycle.note(Counter(dict(zip(names, scrape, strict=True))))
        found.append(cycle.is_at_worst())
    return found


def test_the_worst_moment_is_the_journals_last_peak_in_a_cycle():
    cycle = Cycle()
    assert not any(verdicts(cycle, FIRST_CYCLE))
    second = [(1, 2, 12), (1, 3, 1), (1, 3, 10), (1, 3, 10.6)]
    assert verdicts(cycle, second) == [False, False, False, True]


def test_a_gauge_that_still_shows_an_ended_journal_is_not_believed():
    cycle = Cycle()
    verdicts(cycle, FIRST_CYCLE)
    second = [(1, 2, 11), (1, 3, 12), (1, 3, 12), (1, 3, 1), (1, 3, 11)]
    assert verdicts(cycle, second) == [False, False, False, False, True]


def test_a_restart_resets_the_counters_but_not_the_partial_checkpoints_to_restore():
    cycle = Cycle()
    verdicts(cycle, [*FIRST_CYCLE, (1, 3, 0.5)])
    cycle.resume(Counter())
    assert verdicts(cycle, [(0, 0, 3), (0, 0, 12), (1, 0, 1)]) == [False, True, False]


def test_a_cycle_that_ends_sooner_than_the_one_before_sets_the_moment_to_wait_for():
    cycle = Cycle()
    verdicts(cycle, FIRST_CYCLE)
    assert verdicts(cycle, [(1, 2, 9), (2, 2, 1), (2, 2, 9)]) == [False, False, True]
