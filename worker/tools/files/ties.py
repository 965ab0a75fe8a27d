"""Gives a seeded order to events whose times do not order them.

An export that is sorted by an id teaches the model its sorting. So in a tie the src take turns at
random, and each keeps its own order, unless the rows are sorted by dst, as that order then says
nothing. Events without times are one tie, which is left alone unless it is sorted by an id.
"""

from collections.abc import Callable, Sequence
from typing import Any

SMALL_TIE = 20  # so many events of one time keep the order of their rows
LEAST_CHANGES = 10  # of id from row to row, to tell a sorted column from chance
EDGE_OPS = "('add', 'remove', 'dislike')"


def order_ties(
    query: Callable[[str], list[Any]], view: str, ids: Sequence[str], timed: bool, seed: int
) -> int:
    """Make the table `turns`, and count the edges in it. `ids` are the view's columns of ids.

    It has the `position` of each event that moves, its `turn` among all, and for events without
    times its `step`, which the items of one record share.
    """
    tie, record = ("ts", "position") if timed else ("0", "ts")
    src, others = ids[0], ids[1:]
    query(f"""
        CREATE VIEW tied AS SELECT *, {tie} AS tie, {record} AS record FROM {view}
        WHERE tie IN (SELECT {tie} FROM {view} GROUP BY ALL HAVING count(*) > {SMALL_TIE})""")
    lasts = "".join(f", lag({one}) OVER earlier AS last_{n}" for n, one in enumerate(ids))
    by_src = f"{_runs_one_way(src, 'last_0', 'true', 0.7)} OR {_is_grouped(src, 'last_0')}"
    by_other = ["false"]
    for n, one in enumerate(others, 1):
        # A src may well go through its dst in their order, so there only a perfect sort counts.
        within = _runs_one_way(one, f"last_{n}", f"{src} = last_0", 1)
        across = _runs_one_way(one, f"last_{n}", f"{src} <> last_0", 0.7)
        by_other += [across, _is_grouped(one, f"last_{n}"), f"({within} AND ({timed} OR by_src))"]
    query(f"""
        CREATE TABLE ties AS
        SELECT tie, min(position) AS first, max(position) + 1 AS stop, count(*) AS edges,
            {by_src} AS by_src, {" OR ".join(by_other)} AS by_other
        FROM (
            SELECT tie, position, {", ".join(ids)} {lasts} FROM tied WHERE op IN {EDGE_OPS}
            WINDOW earlier AS (PARTITION BY tie ORDER BY position)
        ) GROUP BY tie HAVING {timed} OR by_src OR by_other""")
    # The nth of an owner's events falls at random in the nth part of the tie. What an erasure, a
    # merge or a tag does depends on its place, so it stays, as do the edges of the nodes
    # that it erases or merges.
    named = f"SELECT (tie, unnest([{', '.join(ids)}])) FROM tied WHERE op IN ('erase', 'merge')"
    stays = " OR ".join(
        [f"op NOT IN {EDGE_OPS}", *(f"(tie, {one}) IN (FROM named)" for one in ids)]
    )
    query(f"""
        CREATE TABLE turns AS WITH named AS ({named}), owned AS (
            SELECT tie, position, record, {stays} AS stays,
                (position - first) / (stop - first) AS place,
                md5_number_lower(if(by_other, concat_ws(chr(0), {", ".join(ids)}), {src})) AS owner
            FROM tied JOIN ties USING (tie)
        ), keyed AS (
            SELECT tie, position, rank() OVER (own ORDER BY record) - 1 AS nth,
                md5_number_lower(concat_ws(' ', {seed}, tie, owner, nth)) / 2 ** 64 AS draw,
                if(stays, place, (nth + draw) / count(*) OVER own) AS key
            FROM owned WINDOW own AS (PARTITION BY tie, owner)
        )
        SELECT position, row_number() OVER (ORDER BY tie, key, position) AS turn,
            {"NULL" if timed else "dense_rank() OVER (ORDER BY tie, key) - 1"} AS step
        FROM keyed""")
    return int(query("SELECT coalesce(sum(edges), 0) FROM ties")[0][0])


def _runs_one_way(id: str, last: str, among: str, share: float) -> str:
    """Test whether the rises outnumber the falls, or the reverse, by a `share` of the changes.

    Ids may be sorted as text, in any letter case, or as numbers.
    """
    changes = f"FILTER ({among} AND {id} <> {last})"
    rises = (
        f"{key.format(id)} > {key.format(last)}"
        for key in ("{}", "lower({})", "(strlen({0}), {0})")
    )
    lead = ", ".join(f"abs(sum(if({rise}, 1, -1)) {changes})" for rise in rises)
    least = f"greatest({share} * count(*) {changes}, {LEAST_CHANGES})"
    return f"coalesce(greatest({lead}) >= {least}, false)"


def _is_grouped(id: str, last: str) -> str:
    """Test whether nearly every id's rows lie together, as after a sort by its title."""
    ids, runs = f"count(DISTINCT {id})", f"count_if({id} IS DISTINCT FROM {last})"
    repeats = f"(count(*) - {ids})"
    few_breaks = f"{runs} - {ids} <= 0.1 * least({ids}, {repeats})"
    return f"({ids} > 1 AND {repeats} >= {LEAST_CHANGES} AND {few_breaks})"
