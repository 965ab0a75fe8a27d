"""The protocol and the baselines, against slow and plain references."""

import numpy as np
import pytest

from edgewake.schemas.errors import EdgewakeError
from edgewake.worker.tools.evaluate.baselines import Baselines, Scored
from edgewake.worker.tools.evaluate.ranking import rank_baselines, rank_model
from edgewake.worker.tools.evaluate.timeline import Timeline
from tests.worker.tools.evaluate.small_streams import parse, random_events


class Counter:
    """A model that scores a dst by its count, and keeps a list of what it was told."""

    def __init__(self):
        self.counts = {}
        self.told = []
        self.gap_steps = 0

    def apply(self, events):
        for event in events:
            if event.op == "add":
                self.counts[event.dst] = self.counts.get(event.dst, 0) + event.weight
            self.told.append((event.op, event.src, event.dst))

    def train(self, steps):
        self.gap_steps += steps

    def scores(self, src, ids):
        return self.dst_vectors(ids)[:, 0]

    def src_vectors(self, ids):
        return np.ones((len(ids), 1), np.float32)

    def dst_vectors(self, ids):
        return np.array([[self.counts.get(name, 0)] for name in ids], np.float32).reshape(-1, 1)


def test_a_query_is_ranked_before_it_is_learned_and_ties_take_the_mean_rank():
    ranks = rank_model(Counter(), Timeline(parse("ux uy uy ux uz uz")))
    assert ranks.rank.tolist() == [np.inf, 1.5, 2, np.inf, 3]
    assert ranks.auc_random.tolist() == [0.5, 0.5, 0, 0.5, 0]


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
    ranks = rank_model(Counter(), Timeline(parse("ux " * 1100 + "uy " * 1010 + "uz uy")))
    assert (ranks.auc_random[-1], ranks.auc_recent[-1]) == (0.5, 1)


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
        ("erase", "", "y"),
        ("erase", "v", ""),
    ]


def test_an_erased_dst_stops_being_a_candidate_and_returns_as_new():
    ranks = rank_baselines(Timeline(parse("ux ux ux ux uy uy .x uy ux")))
    assert ranks["trending=1000"].rank[-3:].tolist() == [2, 1, np.inf]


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
    timeline = Timeline(events, queries=40)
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
        assert np.argsort(scores["trending=1000"]).tolist() == np.argsort(share).tolist()
        assert [names[n] for n in np.argsort(-scores["own-latest"])] == list(own_first)
        assert scores["what-follows"] == pytest.approx(3 * share + list(follows.values()))


def test_own_frequent_and_co_visited_match_their_definitions(monkeypatch):
    monkeypatch.setattr("edgewake.worker.tools.evaluate.baselines.COVISIT_MEMORY", 200)
    events = random_events()
    timeline = Timeline(events, queries=25)
    baselines = Baselines(timeline)
    for query in timeline.queries:
        past, names = events[: query.at], timeline.dst_nodes.ids[: query.known]
        chosen, pairs = {}, []
        for event in past:
            earlier = chosen.setdefault(event.src, [])
            pairs += [{other, event.dst} for other in earlier[-20:] if other != event.dst]
            earlier.append(event.dst)
        latest_first = chosen[events[query.at].src][::-1]
        frequent, together = dict.fromkeys(names, 0.0), dict.fromkeys(names, 0.0)
        for back, own in enumerate(latest_first):
            frequent[own] += 0.998**back
        for back, own in enumerate(latest_first[:10]):
            covisits = [pair for pair in pairs if own in pair][-200:]
            for (other,) in (pair - {own} for pair in covisits):
                count = sum(event.dst == other for event in past)
                together[other] += 0.8**back / ((len(covisits) + 1) * (count + 5)) ** 0.5

        scores = baselines.scores(query)
        share = 2 ** scores["trending=1000"] / (2 ** scores["trending=1000"]).sum()
        assert scores["own-frequent"] == pytest.approx(share + list(frequent.values()))
        assert scores["co-visited"] == pytest.approx(1e-6 * share + list(together.values()))


def test_what_a_recommender_does_not_score_is_ranked_below_the_rest_by_trend():
    class OnlyForU:
        def recommend(self, query):
            return Scored(np.array([2, 3, 9]), np.array([-5.0, -4, 7])) if query.src == 0 else None

    timeline = Timeline(parse("uw vx vx vx vw vy vz uw vw"))
    baselines = Baselines(timeline, {"mine": OnlyForU()})
    orders = [np.argsort(-baselines.scores(query)["mine"]) for query in timeline.queries[-2:]]
    assert ["".join("wxyz"[n] for n in order) for order in orders] == ["zyxw", "wxzy"]


def test_a_basket_is_asked_before_its_first_line_even_if_another_src_comes_between():
    timeline = Timeline(parse("ux vy vy uz+vz+uz+uy"))
    asked = [(query.at, query.asked_at, query.repeated) for query in timeline.queries]
    assert asked == [(2, 2, True), (3, 3, False), (5, 3, False), (6, 3, False), (4, 4, False)]
    assert rank_model(Counter(), timeline).rank.tolist() == [1.5, np.inf, np.inf, 1, 2.5]


def test_a_src_s_first_basket_is_not_asked():
    assert [query.at for query in Timeline(parse("ux+uy+uz ux")).queries] == [3]


def test_a_stale_model_does_not_learn_a_basket_that_began_in_the_warm_up():
    timeline = Timeline(parse("ux " + "+".join(["uy"] * 29)))
    assert set(rank_model(Counter(), timeline, refresh=30).rank) == {np.inf}


def test_unseen_ranks_leave_out_the_src_s_earlier_dst():
    events = parse("ux ux ux vy uy")
    ranks = rank_model(Counter(), Timeline(events))
    assert (ranks.rank[-1], ranks.unseen.rank[-1]) == (2, 1)
    assert (ranks.top[-1, :3].tolist(), ranks.unseen.top[-1, :2].tolist()) == ([0, 1, -1], [1, -1])
    assert rank_model(Counter(), Timeline(events, unseen_only=True)).rank.tolist() == [1]


def test_the_top_ten_are_the_best_and_ties_go_to_the_oldest_dst():
    events = parse(" ".join(f"u{dst}" for dst in "abcdefghijklmnnnma"))
    assert rank_model(Counter(), Timeline(events)).top[-1].tolist() == [13, 12, *range(8)]
