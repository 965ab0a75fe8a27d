"""The queries, on the records of a real model."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pytest

from edgewake.schemas.decoding import make_decoder
from edgewake.schemas.events import EdgeEvent, erasing
from edgewake.schemas.settings import Settings
from edgewake.schemas.vectors import decode_vector
from edgewake.worker.publish.vectors import vector_records
from edgewake.worker.serving.copy import FairLock
from tests.core.edge.edge_streams import mixed, with_signals
from tests.support.manual import ROOT
from tests.support.memory_output import MemoryOutput
from tests.support.promises import exact_scores
from tests.support.publisher import ids
from tests.support.shop import AISLE_OF, AISLES, PAIRS, START, catalogue, purchases
from tests.support.waiting import wait_until

NOW = START + 10_000


def decoded(*records):
    decode = make_decoder(Settings())
    return [decode(json.dumps({"ts": NOW} | one).encode(), -1) for one in records]


def open_shop(**settings):
    output = MemoryOutput(**settings)
    output.learn(decoded(*catalogue(), *purchases()))
    output.settle()
    return output


@pytest.fixture
def shop():
    return open_shop()


@pytest.mark.parametrize("output_format", ["msgpack", "json", "connect"])
def test_the_client_and_the_manuals_rule_give_the_models_exact_scores(output_format):
    output = MemoryOutput(output_format=output_format, drift=1e-9, dim=64)
    events, model = with_signals(mixed(3000)).events(), output.model
    for start in range(0, len(events), 100):
        output.learn(events[start : start + 100])
    output.settle()
    users, items = model.ids("src"), model.ids("dst")
    expected = model.score_table(users, items)
    assert (expected == -1000).any()
    found = [output.shelves.scores(src, [*items, "unknown"]) for src in users]
    np.testing.assert_allclose(found, np.pad(expected, ((0, 0), (0, 1))), atol=1e-4)

    for src, scores in zip(users, expected, strict=True):
        best = output.shelves.recommend(src, seen="keep")
        assert [score for _, score in best] == pytest.approx(np.sort(scores)[:-11:-1], abs=1e-4)
    for dst, scores in list(zip(items, expected.T, strict=True))[::10]:
        best = output.shelves.audience(dst, seen="keep")
        assert [score for _, score in best] == pytest.approx(np.sort(scores)[:-11:-1], abs=1e-4)

    model.republish()
    src, dst = (vector_records(output.settings, one)[2] for one in model.publish().vectors)
    records = [[decode_vector(output_format, value) for value in each] for each in (src, dst)]
    expected = model.score_table(*([one.id for one in each] for each in records))
    np.testing.assert_allclose(exact_scores(*records), expected, atol=1e-4)
    schema = json.loads((ROOT / "schemas" / "vector.schema.json").read_text())
    for value in map(json.loads, (*src[::20], *dst[::20]) if output_format != "msgpack" else ()):
        jsonschema.validate(payload := value.get("payload", value), schema)
        if output_format == "connect":
            assert payload.keys() <= {field["field"] for field in value["schema"]["fields"]}


def test_without_lists_it_ranks_by_the_dot_product():
    output = open_shop(lists=False, drift=1e-9)
    expected = output.model.dst_vectors(AISLE_OF) @ output.model.src_vectors(["u1"])[0]
    np.testing.assert_allclose(output.shelves.scores("u1", AISLE_OF), expected, atol=1e-4)
    for one in output.shelves.recommend("u1"):
        assert sum(one.parts.values()) == pytest.approx(one[1], abs=1e-4)


def test_a_shopper_is_offered_milk_again_and_a_viewer_no_film_twice(shop):
    assert set(ids(shop.shelves.recommend("u0", 6))) == set(AISLES["breakfast"])
    assert set(ids(shop.shelves.recommend("u0", seen="only"))) == set(AISLES["breakfast"])
    assert set(ids(shop.shelves.recommend("u0", 99, seen="skip"))).isdisjoint(AISLES["breakfast"])

    cinema, random = MemoryOutput(), np.random.default_rng(0)
    seen = {f"u{n}": [f"f{film}" for film in random.permutation(450)[:400]] for n in range(8)}
    cinema.learn(
        [EdgeEvent(src, films[at], at) for at in range(400) for src, films in seen.items()]
    )
    offered = set(ids(cinema.shelves.recommend("u0", 500)))
    assert offered == set(cinema.model.ids("dst")) - set(seen["u0"])
    assert set(ids(cinema.shelves.recommend("u0", 500, seen="keep"))) > offered
    assert "u0" not in ids(cinema.shelves.audience(seen["u0"][0]))
    assert "u0" in ids(cinema.shelves.audience(seen["u0"][0], seen="only"))


def test_publish_seen_leaves_out_so_many_unless_the_query_says_otherwise():
    shelves = open_shop(publish_seen=2).shelves
    latest = list(dict.fromkeys(one["dst"] for one in purchases()[::-1] if one["src"] == "u0"))
    assert AISLE_OF.keys() - ids(shelves.recommend("u0", 99)) == set(latest[:2])
    assert len(shelves.recommend("u0", 99, seen="keep")) == len(AISLE_OF)


def test_a_page_or_a_cart_brings_what_goes_with_it_also_for_a_known_user(shop):
    for first, second in PAIRS.items():
        [together] = shop.shelves.together([first], 1)
        [offered] = shop.shelves.recommend(k=1, context=[first])
        assert together[0] == offered[0] == second
        assert together.reason == offered.reason == ("goes_with", first, f"goes with Best {first}")
    assert "ink" not in ids(shop.shelves.recommend("u0", 6))
    assert "ink" in ids(shop.shelves.recommend("u0", 7, page="pen"))
    assert set(ids(shop.shelves.together(["pen", "spade"], 2))) == {"ink", "gloves"}
    assert "ink" not in ids(shop.shelves.together(["pen", "ink"]))


def test_similar_dst_share_an_aisle_and_an_audience_shops_in_it(shop):
    assert {AISLE_OF[id] for id in ids(shop.shelves.similar("pen", 5))} == {"office"}
    assert {int(id[1:]) % 3 for id in ids(shop.shelves.audience("pen", 15))} == {2}
    assert ids(shop.shelves.audience("pen", among=["u0", "u2", "u5"], exclude=["u5"])) == [
        "u2",
        "u0",
    ]
    assert shop.shelves.audience("pen", among=[]) == shop.shelves.audience("unknown") == []


def test_a_reason_is_the_largest_of_parts_that_add_up_to_the_score(shop):
    shop.learn(decoded({"src": "new", "dst": "pen"}))
    kinds = Counter()
    for src in ("u0", "u1", "new", None):
        for context in ([], ["spade"]):
            for one in shop.shelves.recommend(src, 99, context=context):
                assert sum(one.parts.values()) == pytest.approx(one[1], abs=1e-4)
                rest = {part: value for part, value in one.parts.items() if part != "base"}
                assert one.reason.kind == max(rest, key=rest.get)
                assert one.title == f"Best {one[0]}"
                if one.reason.kind == "chosen_before":
                    assert one[0] in ids(shop.shelves.recommend(src, 99, seen="only"))
                kinds[one.reason.kind] += 1
    assert kinds.keys() >= {"chosen_before", "goes_with", "taste", "trending"}


def test_tags_narrow_an_answer_or_spread_it(shop):
    shop.learn(decoded({"op": "tag", "dst": "pen", "tags": ["office", "sale"]}))
    recommend = shop.shelves.recommend
    assert set(ids(recommend("u0", tag="garden"))) == set(AISLES["garden"])
    assert ids(recommend("u0", tag=["office", "sale"])) == ["pen"]
    assert recommend("u0", tag="unknown") == []
    assert len(recommend("u0", tag="garden", per_tag=1)) == 6
    whole, counts = recommend("u0", 99), Counter()
    spread = [
        one
        for one in whole
        if not counts.update([AISLE_OF[one[0]]]) and counts[AISLE_OF[one[0]]] <= 2
    ]
    assert recommend("u0", 99, per_tag=2) == spread
    assert ids(recommend("u0", 3, per_tag=2)) == ids(spread[:3])


@pytest.mark.parametrize("ban", [{"op": "tag", "available": False}, {"op": "dislike", "src": "u0"}])
def test_what_is_sold_out_or_disliked_is_on_no_shelf_however_it_surges(shop, ban):
    def shelves_with_it():
        answers = [
            shop.shelves.recommend("u0", 99, context=["bread"]),
            shop.shelves.recommend("u0", among=["butter"], seen="keep"),
            shop.shelves.similar("bread", 99, src="u0"),
            shop.shelves.together(["bread"], 99, src="u0"),
        ]
        in_audience = "u0" in ids(shop.shelves.audience("butter", 999, seen="keep"))
        return in_audience + sum("butter" in ids(one) for one in answers)

    assert shelves_with_it() == 5
    shop.learn(decoded(ban | {"dst": "butter"}))
    shop.learn([EdgeEvent("u0", f"other{n}", NOW, op="dislike") for n in range(300)])
    shop.learn([EdgeEvent(f"u{n}", "butter", NOW + 1) for n in range(500)])
    assert shelves_with_it() == 0


def test_an_erased_dst_leaves_the_answers_with_its_tombstone_and_its_slot_is_used_again(shop):
    shop.learn([erasing("dst", "butter")])
    shop.learn(decoded({"op": "tag", "dst": "kite", "tags": ["toys"]}))
    assert "butter" not in ids(shop.shelves.recommend("u0", 99) + shop.shelves.together(["bread"]))
    assert "kite" not in ids(shop.shelves.recommend("u0", 99, seen="only"))
    [kite] = shop.shelves.recommend("u0", tag="toys")
    assert (kite[0], kite.title, kite.parts.keys()) == ("kite", None, {"taste", "trending", "base"})


def test_threads_get_whole_answers_while_nodes_come_and_go(shop):
    def ask(_):
        answers = shop.shelves.recommend("u0", 5, exclude=["milk"]), shop.shelves.audience("jam", 5)
        assert all(sum(one.parts.values()) == pytest.approx(one[1], abs=1e-4) for one in answers[0])
        return len(answers[0]), "milk" in ids(answers[0]), len(answers[1]) > 3

    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(ask, range(400))
        for n in range(100):
            shop.learn([EdgeEvent(f"v{n}", f"x{n}", NOW), erasing("dst", f"x{n - 1}")])
        assert set(answers) == {(5, False, True)}


def test_an_update_that_waits_goes_before_the_next_query():
    lock, order = FairLock(), []

    def update():
        with lock:
            order.append("update")

    with ThreadPoolExecutor(1) as pool:
        with lock:
            pool.submit(update)
            wait_until(lock._turn.locked, "the update to wait")
        with lock:
            order.append("query")
    assert order == ["update", "query"]
