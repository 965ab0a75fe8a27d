"""Synthetic events, and the edges that they should leave."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator

from confluent_kafka import murmur2

FIRST_TIME = 1_700_000_000.0


def clicks(seed: int = 0, users: int = 200, items: int = 60, removals: float = 0) -> Iterator[dict]:
    """An endless stream, ten events a second, in which a share are removals of recent edges."""
    rng = random.Random(seed)
    ts, recent = FIRST_TIME, []
    while True:
        ts += 0.1
        if recent and rng.random() < removals:
            yield rng.choice(recent) | {"ts": ts, "op": "remove"}
        else:
            edge = {"src": f"u{rng.randrange(users)}", "dst": f"a{int(items * rng.random() ** 2)}"}
            recent = [*recent[-50:], edge]
            yield edge | {"ts": ts}


def with_signals(events: Iterator[dict], seed: int = 0) -> Iterator[dict]:
    """Add dislikes, tags and visitors that log in. Only the order of one key's events matters."""
    rng = random.Random(seed)
    for number, event in enumerate(events):
        yield event
        dst, ts, draw = event["dst"], event["ts"], rng.random()
        if draw < 0.05:
            yield event | {"op": "dislike"}
        elif draw < 0.1:
            yield {"op": "tag", "dst": dst, "tags": [f"t{rng.randrange(5)}", "sale"], "ts": ts}
        elif draw < 0.15:
            visitor, member = f"visitor{number}", f"member{rng.randrange(20)}"
            yield from (
                {"src": visitor, "dst": one, "ts": ts} for one in (dst, f"new{number % 99}")
            )
            yield {"op": "merge", "src": member, "visitor": visitor, "ts": ts}


def login_and_erasure(number: int, ts: float) -> list[dict]:
    """A visitor logs in and asks to be erased at once. All of it is keyed by the user."""
    visitor, user = f"passer{number}", f"leaver{number}"
    events = [
        {"src": visitor, "dst": "a0"},
        {"op": "merge", "src": user, "visitor": visitor},
        {"op": "erase", "src": user},
    ]
    return [event | {"ts": ts, "key": user} for event in events]


def edges_after(events: Iterable[dict], released: int = 0) -> dict[tuple[str, str], int]:
    """Apply directed events once each, in order, and return each edge's count.

    A release applied the first `released` of them, and there an add withdrew a dislike.
    """
    edges: Counter[tuple[str, str]] = Counter()
    for number, event in enumerate(events):
        src, dst, op = event.get("src"), event.get("dst"), event.get("op", "add")
        if op == "add":
            edges[src, dst] += edges.get((src, dst)) != 0 or number < released
        elif op == "remove":
            del edges[src, dst]
        elif op == "dislike":
            edges[src, dst] = 0
        elif op == "merge":
            for edge in [edge for edge in edges if edge[0] == event["visitor"]]:
                edges[src, edge[1]] += edges.pop(edge)
        elif op == "erase":
            for edge in [edge for edge in edges if edge[0] == src or edge[1] == dst]:
                del edges[edge]
    return dict(edges)


def at_home(node: str, shard: int, shards: int) -> bool:
    return murmur2(node.encode(), shards) == shard
