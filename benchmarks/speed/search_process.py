"""Searches on one core: `search_process.py CORE SECONDS (faiss FILE | client BROKERS NAME)`.

With `checked` in place of `client`, it compares the answers with the scores of every dst.
It reads src ids from its input as JSON, and prints its figures as JSON. As it also runs in the
peer's environment, each contender imports what it needs itself.
"""

import itertools
import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

TOP = 10
CHECKED = 20

Search = Callable[[str], list[str]]


def open_faiss(file: str) -> tuple[Search, Callable[[], float]]:
    """The file is one that `edgewake export` wrote."""
    import faiss
    import numpy as np

    saved = np.load(file)
    ids, rows = saved["dst_ids"].tolist(), saved["dst_vectors"]
    queries = dict(zip(saved["src_ids"].tolist(), saved["src_vectors"][:, None], strict=True))
    index = faiss.IndexFlatIP(rows.shape[1])
    index.add(rows)
    return lambda src: [ids[at] for at in index.search(queries[src], TOP)[1][0]], lambda: 0.0


def open_client(brokers: str, name: str) -> tuple[Search, Callable[[], float]]:
    from edgewake.worker.client import Recommender, Settings

    client = Recommender(Settings(brokers=brokers, name=name))
    client.wait_until_caught_up()
    return lambda src: [dst for dst, _ in client.recommend(src, TOP)], lambda: client.staleness


def share_of_exact(asked: list[str], brokers: str, name: str) -> float:
    import numpy as np

    from edgewake.worker.client import Recommender, Settings

    with Recommender(Settings(brokers=brokers, name=name)) as client:
        client.wait_until_caught_up()
        ids, found = list(client.current().indexes["dst"].slots), 0
        for src in asked[:CHECKED]:
            best = {ids[at] for at in np.argsort(client.scores(src, ids))[-TOP:]}
            found += sum(dst in best for dst, _ in client.recommend(src, TOP, seen="keep"))
    return found / TOP / CHECKED


def memory(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def main(core: str, seconds: str, contender: str, *arguments: str) -> None:
    os.sched_setaffinity(0, [int(core)])  # before any library starts its threads
    asked, began = json.load(sys.stdin), time.monotonic()
    if contender == "checked":
        print(json.dumps({"exact": share_of_exact(asked, *arguments)}))
        return
    search, staleness = {"faiss": open_faiss, "client": open_client}[contender](*arguments)
    found = {"start": time.monotonic() - began}
    times, stalest, deadline = [], 0.0, time.monotonic() + float(seconds)
    for src in itertools.cycle(asked):
        if (before := time.monotonic()) > deadline:
            break
        search(src)
        times.append(time.monotonic() - before)
        stalest = max(stalest, staleness())
    sizes = {"memory": memory("VmRSS"), "peak": memory("VmHWM")}
    print(json.dumps(found | sizes | {"times": times, "stalest": stalest}))


if __name__ == "__main__":
    main(*sys.argv[1:])
