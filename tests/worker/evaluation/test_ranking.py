"""The protocol and the baselines, against slow and plain references."""

import numpy as np
import pytest

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent
from edgewake.worker.evaluation.baselines import Baselines
from edgewake.worker.evaluation.figures import Results
from edgewake.worker.evaluation.ranking import Placings, rank_baselines, rank_model
from edgewake.worker.evaluation.timeline import Timeline


class Counter:
    """A model that scores a dst by its count, and keeps a list of what it was told."""

    def __init__(self):
        self.counts = {}
        self.told = []
        self.gap_steps = 0

    def learn(self, src, dst, ts, weight):
        for pair, amount in zip(zip(src, dst, strict=True), weight, strict=True):
            self.counts[pair[1]] = self.counts.get(pair[1], 0) + amount
            self.told.append(("add", *pair))

    def remove(self, src, dst, ts):
        self.told += [("remove", *pair) for pair in zip(src, dst, strict=True)]

    def erase(self, role, ids):
        self.told += [("erase", role, name) for name in ids]

    def train(self, steps):
        self.gap_steps += steps

    def src_vectors(self, ids):
        return np.ones((len(ids), 1), np.float32)

    def dst_vectors(self, ids):
        return np.array([[self.counts.get(name, 0)] for name in ids], np.float32).reshape(-1, 1)


def parse(text):
    """`ux` adds an edge, `-ux` removes it, and `u.` and `.x` erase a node."""
    events = []
    for ts, word in enumerate(text.split()):
        op = "remove" if word[0] == "-" else "erase" if "." in word else "add"
        events.append(EdgeEvent(word[-2].strip("."), word[-1].strip("."), ts, op=op))
    return events


def random_events(count=600):
    random = np.random.default_rng(0)
    pairs = zip(random.integers(20, size=count), random.zipf(1.3, count) % 40, strict=True)
    return [EdgeEvent(f"u{src}", f"a{dst}", ts) for ts, (src, dst) in enumerate(pairs)]


def test_a_query_is_ranked_before_it_is_learned_and_ties_take_the_mean_rank():
    placed = rank_model(Counter(), Timeline(parse("ux uy uy ux uz uz")))
    assert placed.rank.tolist() == [np.inf, 1.5, 2, np.inf, 3]
    assert placed.auc_random.tolist() == [0.5, 0.5, 0, 0.5, 0]


def test_the_warm_up_and_a_src_s_first_event_are_not_asked():
    timeline = Timeline(parse("ux " * 15 + "vx " * 5))
    assert [query.at for query in timeline.queries] == [*range(3, 15), *range(16, 20)]


def test_a_query_knows_whether_it_repeats_and_how_old_its_dst_is():
    queries = Timeline(parse("ux vy uy uy vx")).queries
    assert [(query.repeated, query.age) for query in queries] == [(False, 2), (True, 3), (False, 2)]


def test_a_src_s_earlier_dst_are_left_out_only_where_repeats_are_rare():
    rare = rank_model(Counter(), Timeline(parse("ax bx cy ux uy")))
    common = rank_model(Counter(), Timeline(parse("ax ax cy ux uy")))
    assert (rare.rank[-1], common.rank[-1]) == (1, 2)


def test_recent_negatives_leave_out_a_dst_that_has_gone_quiet():
    placed = rank_model(Counter(), Timeline(parse("ux " * 1100 + "uy " * 1010 + "uz uy")))
    assert (placed.auc_random[-1], placed.auc_recent[-1]) == (0.5, 1)


def test_a_stale_model_ranks_by_what_it_knew_at_its_last_refresh():
    timeline = Timeline(parse("ux ux " + "uy " * 18))
    first_on_top = {}
    for refresh in (1, 10):
        ranks = rank_model(Counter(), timeline, refresh=refresh).rank
        first_on_top[refresh] = timeline.queries[ranks.tolist().index(1)].at
    assert first_on_top == {1: 5, 10: 12}
    assert set(rank_model(Counter(), timeline, refresh=20).rank) == {2}


def test_removals_and_erasures_reach_the_model_in_order():
    model = Counter()
    rank_model(model, Timeline(parse("ux vy -ux .y v. ux")))
    assert model.told == [
        ("add", "u", "x"),
        ("add", "v", "y"),
        ("remove", "u", "x"),
        ("erase", "dst", "y"),
        ("erase", "src", "v"),
    ]


def test_an_erased_dst_stops_being_a_rival_and_returns_as_new():
    placed = rank_baselines(Timeline(parse("ux ux ux ux uy uy .x uy ux")))
    assert placed["trending-1000"].rank[-3:].tolist() == [2, 1, np.inf]


def test_an_undirected_edge_teaches_the_baselines_both_ways():
    events = parse("ab cd ab ba")
    assert rank_baselines(Timeline(events, undirected=True))["own-latest"].rank.tolist() == [1, 1]
    assert len(Timeline(events).queries) == 1


def test_gap_training_gets_its_steps_for_each_event_learned():
    model = Counter()
    rank_model(model, Timeline(random_events(), queries=10), gap_steps=7)
    assert model.gap_steps == 7 * len(model.told) > 0


def test_scores_that_are_not_finite_stop_the_evaluation():
    model = Counter()
    model.counts["x"] = np.nan
    with pytest.raises(EdgewakeError, match="not finite"):
        rank_model(model, Timeline(parse("ux ux")))


def test_the_baselines_match_their_definitions():
    events = random_events()
    timeline = Timeline(events, queries=25)
    baselines = Baselines(timeline)
    assert len(timeline.queries) > 20
    for query in timeline.queries:
        past, names = events[: query.at], timeline.dst_nodes.ids[: query.known]
        own = [event.dst for event in past if event.src == events[query.at].src]
        trend, follows, latest = dict.fromkeys(names, 0.0), dict.fromkeys(names, 0.0), {}
        for event in past:
            trend[event.dst] += 0.5 ** ((query.at - event.ts) / 1_000)
            for back, dst in enumerate(own[:-4:-1], 1):
                if latest.get(event.src) == dst:
                    follows[event.dst] += 0.5 ** ((query.at - event.ts) / 10_000) / back**2
            latest[event.src] = event.dst
        share = np.array(list(trend.values())) / sum(trend.values())
        own_first = dict.fromkeys([*own[::-1], *sorted(names, key=trend.get, reverse=True)])

        scores = baselines.scores(query)
        assert np.argsort(scores["trending-1000"]).tolist() == np.argsort(share).tolist()
        assert [names[n] for n in np.argsort(-scores["own-latest"])] == list(own_first)
        assert scores["what-follows"] == pytest.approx(3 * share + list(follows.values()))


def judge(model_ranks, trending_ranks):
    timeline = Timeline(random_events())
    repeated = np.array([query.repeated for query in timeline.queries])
    ranks = {"own-latest": 50, "what-follows": 50}
    ranks |= {"model": model_ranks(repeated), "trending": trending_ranks(repeated)}
    half = np.full(len(repeated), 0.5)
    placings = {name: Placings(2 * half * rank, half, half) for name, rank in ranks.items()}
    evaluation = Results(timeline, placings).summarise(None, [])
    assert sum(period.queries for period in evaluation.over_time) == len(repeated)
    return evaluation.verdict


def test_the_verdict_says_when_a_baseline_wins():
    verdict = judge(lambda _: 4, lambda _: 2)
    assert verdict.winner == "trending"
    assert (
        verdict.sentences[0] == "A baseline wins: trending has MRR 0.500 against the model's 0.250."
    )


def test_the_verdict_names_the_kind_of_edge_on_which_a_winning_model_loses():
    verdict = judge(lambda repeated: np.where(repeated, 1, 10), lambda _: 5)
    assert verdict.winner == "model"
    assert verdict.sentences[1:] == [
        "On new edges, trending wins: MRR 0.200 against the model's 0.100."
    ]


def test_the_verdict_says_when_a_gap_is_within_sampling_error():
    verdict = judge(lambda repeated: 1 + np.arange(len(repeated)) % 2, lambda _: 1.34)
    assert "within sampling error" in verdict.sentences[0]
