"""From a worker through Kafka Connect into pgvector, with the files and the query of the docs.

Needs Java, Maven and micromamba: `pytest -m on_demand tests/deploy/test_last_mile.py`.
"""

import json
import re
from itertools import islice
from pathlib import Path

import pytest

from tests.support.click_stream import clicks
from tests.support.sink import connect, postgres
from tests.support.waiting import eventually

DOCS = Path(__file__).parents[2] / "docs"


def documented_connector():
    lines = (DOCS / "examples" / "pgvector-sink.properties").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))


def documented_query(operator):
    queries = re.findall(r"```sql\n(.*?)```", (DOCS / "serving.md").read_text(), re.DOTALL)
    [query] = [query for query in queries if operator in query]
    return query


def check_sql_equals_recommend(database, deployment, query=None, asked=("u1",)):
    """Return the best dst. Eventually, as the sink trails the worker."""
    query = query or documented_query("<#>")
    expected = json.loads(deployment.command("recommend", *asked, "--json", "--top", 10).stdout)
    assert len(expected) == 10

    def check():
        rows = database.query(query)
        assert [id for id, _ in rows] == [one["id"] for one in expected]
        scores = [one["score"] for one in expected]
        assert [float(score) for _, score in rows] == pytest.approx(scores, rel=1e-4, abs=1e-5)

    eventually(check, patience=90)
    return expected[0]["id"]


def learn(deployment, events, **settings):
    deployment.send(events)
    worker = deployment.start(**settings)
    deployment.wait_until_caught_up()
    worker.stop()


@pytest.mark.on_demand
def test_sql_returns_what_recommend_does_and_an_erased_node_loses_its_row(deploy, tmp_path):
    deployment = deploy(output_format="connect", topic_per_role=True)
    learn(deployment, islice(clicks(), 3000))
    with postgres() as database:
        database.query((DOCS / "examples" / "pgvector-tables.sql").read_text())
        own = {"name": deployment.name, "topics": ",".join(deployment.topics.outputs)}
        connector = documented_connector() | own | {"connection.url": database.url}

        def stored(role):
            return {id for (id,) in database.query(f"SELECT id FROM {role}_vectors")}

        def check_rows(erased):
            for role in ("src", "dst"):
                assert stored(role) == {event.get(role) for event in deployment.sent} - erased

        with connect(tmp_path / "connect", deployment.settings.brokers, connector):
            best = check_sql_equals_recommend(database, deployment)
            eventually(lambda: check_rows(set()))

            similar = documented_query("<=>")
            check_sql_equals_recommend(database, deployment, similar, ("a9", "--similar", "dst"))
            plan = database.query(f"SET enable_sort = off; EXPLAIN {similar}")
            assert "Index Scan using dst_similarity" in str(plan)

            visitor = documented_query("avg(vector)")
            check_sql_equals_recommend(database, deployment, visitor, ("", "--page", "a9"))
            check_sql_equals_recommend(database, deployment, visitor.replace("'a9'", "''"), ("",))

            ts = deployment.sent[-1]["ts"]
            erasures = [
                {role: id, "op": "erase", "ts": ts} for role, id in (("dst", best), ("src", "u2"))
            ]
            learn(deployment, erasures)
            eventually(lambda: check_rows({best, "u2", None}))
            assert check_sql_equals_recommend(database, deployment) != best

            learn(deployment, [{"src": "u1", "dst": 'odd, "id"', "ts": ts}], publish_seen=100)
            seen = {event["dst"] for event in deployment.sent if event.get("src") == "u1"} - {best}
            assert check_sql_equals_recommend(database, deployment) not in seen
            listed = database.query("SELECT unnest(seen) FROM src_vectors WHERE id = 'u1'")
            assert {id for (id,) in listed} == seen
