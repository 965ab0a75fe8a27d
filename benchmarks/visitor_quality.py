"""How well the client ranks for an anonymous visitor, from nothing and from a page."""

from collections import Counter, defaultdict
from pathlib import Path

import click
import numpy as np

from benchmarks import streams
from benchmarks.markdown import print_table
from edgewake.core import EdgeModel
from edgewake.worker.client import RECENT_SRC, visitor_vector

EVENTS = 80_000
REFRESH = 200  # events between two readings of the vectors
POPULAR = 1_000  # the latest events, which the baseline counts
COLUMNS = ("first: popular", "visitor", "second: popular", "visitor", "visitor with the page")


def reciprocal_rank(scores: np.ndarray, true: int | None, page: int | None) -> float:
    """Ties count half, a dst that is not yet known is a miss, and the page is left out."""
    if true is None:
        return 0.0
    others = np.delete(scores, [true] if page is None else [true, page])
    return 1 / (1 + (others > scores[true]).sum() + (others == scores[true]).sum() / 2)


def score(stream: streams.Stream) -> list[float]:
    """Rank each src's first dst, and its second if that is another, in the stream's second half."""
    model, ranks = EdgeModel(), defaultdict(list)
    history: dict[str, list[str]] = {}  # by src, the latest last
    for start in range(0, len(stream.src), REFRESH):
        part = stream.part(start, start + REFRESH)
        if is_scored := start >= len(stream.src) // 2:
            ids = model.ids("dst")
            numbers, rows = {dst: n for n, dst in enumerate(ids)}, model.dst_vectors(ids)
            recent = model.src_vectors(list(history)[-RECENT_SRC:])
            counts = Counter(stream.dst[start - POPULAR : start])
            pageless = [np.array([counts[dst] for dst in ids]), rows @ visitor_vector(recent, None)]
        for src, dst in zip(part.src, part.dst, strict=True):
            seen = history.pop(src, [])
            history[src] = [*seen[:2], dst]
            if is_scored and not seen:
                ranks[0].append([reciprocal_rank(one, numbers.get(dst), None) for one in pageless])
            elif is_scored and len(seen) == 1 and seen[0] != dst and seen[0] in numbers:
                paged = rows @ visitor_vector(recent, model.similarity_vectors(seen)[0])
                true, page = numbers.get(dst), numbers[seen[0]]
                ranks[1].append([reciprocal_rank(one, true, page) for one in (*pageless, paged)])
        model.learn(*part)
    return [*np.mean(ranks[0], axis=0), *np.mean(ranks[1], axis=0)]


@click.command(help=__doc__)
@streams.data_option
def main(data: Path) -> None:
    names = ("globo", "yoochoose", "movietweetings", "ml100k", "wikipedia", "mathoverflow")
    rows = (
        [name, *(f"{mrr:.3f}" for mrr in score(streams.load(data, name, EVENTS)))] for name in names
    )
    print_table(["MRR", *COLUMNS], rows)
    print("\n" + streams.credit(*names))


if __name__ == "__main__":
    main()
