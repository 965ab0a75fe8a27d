"""Sends requests at a fixed rate, and times each from when it was due, so that a stall counts.

`python -m benchmarks.speed.http_load` is a process of its own, to share no GIL with other work.
It reads its plan from its input as JSON, and prints the times in seconds.
"""

import asyncio
import itertools
import json
import re
import sys
import time
from collections.abc import Iterator

CONNECTIONS = 32


async def _ask(port: int, turns: Iterator[tuple[float, str]], times: list[float]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for due, path in turns:
        if (wait := due - time.monotonic()) > 0:
            await asyncio.sleep(wait)
            due = time.monotonic()  # the timer's own lateness is not the server's
        writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200"):
            raise SystemExit(f"{path}: {head!r}")
        await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
        times.append(time.monotonic() - due)


async def _load(port: int, paths: list[str], rate: float | None, seconds: float) -> list[float]:
    """With no `rate`, each connection sends its next request at once."""
    began, times = time.monotonic() + 0.1, []
    dues = (began + n / rate if rate else max(time.monotonic(), began) for n in itertools.count())
    dues = itertools.takewhile(lambda due: due < began + seconds, dues)
    turns = zip(dues, itertools.cycle(paths))
    await asyncio.gather(*(_ask(port, turns, times) for _ in range(CONNECTIONS)))
    return times


if __name__ == "__main__":
    print(json.dumps(asyncio.run(_load(**json.load(sys.stdin)))))
