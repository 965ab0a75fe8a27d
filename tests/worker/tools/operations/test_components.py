"""What a user reads of a tensor's components."""

import numpy as np
import pytest

from edgewake.worker.tools.components import Factor, common_ids, find_components, print_components


def factor(**rows):
    return Factor(list(rows), np.array(list(rows.values()), np.float32))


def test_components_come_by_their_share_whichever_modes_carry_the_signs():
    strong, weak = find_components(
        {
            "first": factor(one=[0, -2, 0], a=[1, 0, 0], some=[0, -1.5, 0]),
            "second": factor(of=[0, -2, 0], lot=[1, -0.01, 0]),
            "third": factor(the=[0, 2, 0], of=[1, 0, 0]),
        }
    )
    assert (strong.component, strong.strength) == (1, pytest.approx(10, rel=1e-3))
    assert (strong.share, weak.share) == pytest.approx((100 / 101, 1 / 101), rel=1e-3)
    assert strong.top == {"first": ["one", "some"], "second": ["of"], "third": ["the"]}
    assert strong.loadings["first"] == pytest.approx([4 / 7, 3 / 7])
    assert weak.top == {"first": ["a"], "second": ["lot"], "third": ["of"]}


def test_an_id_that_every_component_has_does_not_top_them():
    articles = Factor(["hit", *"abcde"], np.vstack((np.full(5, 0.5), 0.3 * np.eye(5))))
    others = Factor([*"vwxyz"], np.eye(5))
    found = find_components({"article": articles, "b": others, "c": others}, top=1)
    assert sorted(one.top["article"] for one in found) == [[name] for name in "abcde"]


def test_rare_ids_are_left_out_and_small_ones_of_a_short_mode_are_not():
    words = Factor([f"w{n}" for n in range(5002)], np.array([[30.0], [1.0], *[[0.001]] * 5000]))
    factors = {"word": words, "region": factor(big=[99], small=[1], none=[0]), "c": factor(c=[1])}
    assert common_ids(factors, "word") == ["w0", "w1"]
    assert common_ids(factors, "region") == ["big", "small"]


def test_ids_reach_the_terminal_as_plain_text(capsys):
    print_components(find_components(dict.fromkeys("abc", factor(**{"[red]\x1b[2J": [1.0]}))))
    assert capsys.readouterr().out.count(r"[red]\x1b[2J (100%)") == 3
