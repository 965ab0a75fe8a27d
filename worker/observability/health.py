"""Liveness, readiness and metrics over HTTP."""

import socket
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from edgewake.schemas.errors import EdgewakeError

STALL_SECONDS = 120.0


class Health:
    """Live: starting, or the loop turned lately. Ready: assigned, and restored if it has shards."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.ready = False
        self._clock = clock
        self._last_beat: float | None = None

    @property
    def live(self) -> bool:
        return self._last_beat is None or self._clock() - self._last_beat < STALL_SECONDS

    def beat(self) -> None:
        self._last_beat = self._clock()


class _IPv6Server(ThreadingWSGIServer):
    address_family = socket.AF_INET6


class _Quiet(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds; they are not worth a line."""


def serve(address: str, health: Health) -> Callable[[], None]:
    """Serve /live, /ready and /metrics from a thread. Return the function that stops it."""
    metrics = make_wsgi_app()

    def app(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            body: Iterable[bytes] = metrics(environ, start_response)
            return body
        verdict = {"/live": health.live, "/ready": health.ready}.get(path)
        status = {True: "200 OK", False: "503 Service Unavailable", None: "404 Not Found"}[verdict]
        start_response(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]

    host, _, port = address.rpartition(":")
    kind = _IPv6Server if ":" in host else ThreadingWSGIServer
    try:
        server = make_server(host.strip("[]"), int(port), app, kind, _Quiet)
    except (OSError, OverflowError) as error:
        raise EdgewakeError(f"setting `http`: cannot listen on {address} ({error})") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def stop() -> None:
        server.shutdown()
        server.server_close()

    return stop
