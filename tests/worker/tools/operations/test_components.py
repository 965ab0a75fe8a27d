"""What a user reads of a tensor's components."""

import numpy as np
import pytest

from edgewake.worker.serving.index import Table
from edgewake.worker.tools.cli.state import find_components, print_components


def table(**rows):
    return Table(list(rows), np.array(list(rows.values()), np.float32), np.zeros(len(rows)), 0)


TABLES = {
    "first": table(one=[0, -2], a=[1, 0], some=[0, -1.5]),
    "second": table(of=[0, -2], lot=[1, -0.01]),
    "third": table(the=[0, 2], of=[-1, 0]),
}


def test_components_come_strongest_first_whichever_modes_carry_the_signs():
    strong, weak = find_components(TABLES, modes=[])
    assert (strong.component, strong.strength) == (1, pytest.approx(10, rel=1e-3))
    assert strong.top == {"first": ["one", "some"], "second": ["of"], "third": ["the"]}
    assert weak == (0, -1, {"first": ["a"], "second": ["lot"], "third": ["of"]})


def test_ids_reach_the_terminal_as_plain_text(capsys):
    hostile = table(**{"[red]\x1b[2J": [1.0]})
    print_components(find_components(dict.fromkeys("abc", hostile), modes=["a", "b", "c"]))
    assert capsys.readouterr().out.count(r"[red]\x1b[2J") == 3
