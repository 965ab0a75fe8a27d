"""How much the page being shown helps the client, for known src and for anonymous visitors."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from benchmarks import streams
from benchmarks.markdown import print_table
from edgewake.schemas.events import EdgeEvent
from tests.support.memory_output import MemoryOutput

NAMES = ("globo", "yoochoose", "serenade", "movietweetings", "ml100k", "foursquare", "wikipedia")
EVENTS = 80_000
COMMIT = 200  # events
QUERIES = 10  # of each kind, before each commit
POPULAR = 1_000  # the latest events, which the baseline counts
DEPTH = 50  # a lower rank counts as a miss
COLUMNS = ("known src", "with the page", "visitor: popular", "visitor", "with the page")


class Question(NamedTuple):
    """A src is on a page that the model has yet to learn of, and will choose `wanted` next."""

    src: str
    page: str
    wanted: str
    is_known: bool
    popular: list[str]


def questions(stream: streams.Stream, output: MemoryOutput) -> Iterator[Question]:
    """Learn the stream, and ask in its second half. The next dst must differ, and come later."""
    following: dict[int, int] = {}
    later: dict[str, int] = {}
    for at in reversed(range(len(stream.src))):
        if (then := later.get(stream.src[at])) and stream.ts[then] > stream.ts[at]:
            following[at] = then
        later[stream.src[at]] = at
    known: set[str] = set()
    for start in range(0, len(stream.src), COMMIT):
        part, asked = stream.part(start, start + COMMIT), Counter[bool]()
        popular = [dst for dst, _ in Counter(stream.dst[start - POPULAR : start]).most_common()]
        firsts = {src: start + at for at, src in reversed(list(enumerate(part.src)))}
        for src, at in firsts.items() if start >= len(stream.src) // 2 else ():
            page, wanted = stream.dst[at], stream.dst[following.get(at, at)]
            if wanted != page and asked[src in known] < QUERIES:
                asked[src in known] += 1
                yield Question(src, page, wanted, src in known, popular)
        known.update(part.src)
        output.learn(list(map(EdgeEvent, *part)))


def score(stream: streams.Stream) -> list[float]:
    output, ranks = MemoryOutput(), defaultdict(list)
    recommend = output.shelves.recommend
    for src, page, wanted, is_known, popular in questions(stream, output):
        rankings = [recommend(src, DEPTH, exclude=[page]), recommend(src, DEPTH, page=page)]
        lists = [[dst for dst, _ in one] for one in rankings]
        lists = lists if is_known else [[dst for dst in popular if dst != page][:DEPTH], *lists]
        ranks[is_known].append(
            [1 / (1 + one.index(wanted)) if wanted in one else 0 for one in lists]
        )
    return [
        *np.mean(ranks[True], axis=0),
        *np.mean(ranks[False], axis=0),
        *map(len, (ranks[True], ranks[False])),
    ]


@click.command(help=__doc__)
@streams.data_option
def main(data: Path) -> None:
    rows = []
    for name in NAMES:
        *mrr, known, visitors = score(streams.load(data, name, EVENTS))
        rows.append([name, *(f"{one:.3f}" for one in mrr), f"{known:,}; {visitors:,}"])
    print_table(["MRR", *COLUMNS, "queries"], rows)
    print("\n" + streams.credit(*NAMES))


if __name__ == "__main__":
    main()
