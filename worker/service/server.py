"""Serves the routes, the page, the probes and the metrics, from a thread of its own."""

import asyncio
import hmac
import ipaddress
import logging
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib.resources import files
from typing import Any

import msgspec
import structlog
import uvloop
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.worker.observability import service_metrics as metrics
from edgewake.worker.service.api import Problem, Route, make_routes, openapi
from edgewake.worker.serving.filters import NoLists
from edgewake.worker.serving.follower import OutputFollower

log = structlog.get_logger()

ADDRESS = "127.0.0.1:8080"
MOST_BODY_BYTES, MOST_URL_BYTES = 1 << 20, 32 << 10
MOST_SCANS = 8  # that run or wait
BODY_SECONDS = STOP_SECONDS = 10.0

_PAGE = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
_PAGE |= {"/page.css": ("page.css", "text/css")}
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_PAGE_HEADERS = _HEADERS | {"Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'"}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Refusal(Exception):
    """Has a status and a cause."""


def split_address(settings: Settings) -> tuple[str, int]:
    """Return the host and port. Raises EdgewakeError if that would leave them open to anyone."""
    host, _, port = (settings.http or ADDRESS).rpartition(":")
    if not (_is_loopback(host := host.strip("[]")) or settings.token or settings.allow_anonymous):
        raise EdgewakeError(
            f"answers are personal data, and {host} is not a loopback address; set the variable "
            "EDGEWAKE_TOKEN, or give --allow-anonymous"
        )
    return host, int(port)


@contextmanager
def serving(follower: OutputFollower, settings: Settings) -> Iterator[str]:
    """Listen, and yield the page's URL. On leaving, let the requests under way end."""
    host, port = split_address(settings)
    runner = web.AppRunner(
        (service := _Service(follower, settings)).app,
        access_log=None,
        logger=logging.Logger("http", logging.CRITICAL),  # its lines would quote malformed requests
        max_line_size=MOST_URL_BYTES,
        auto_decompress=False,
        shutdown_timeout=STOP_SECONDS,
    )
    loop = uvloop.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="edgewake-http", daemon=True)
    thread.start()

    def run(call: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(call, loop).result()

    try:
        run(runner.setup())
        try:
            run(web.TCPSite(runner, host, port, backlog=1024).start())
        except (OSError, OverflowError) as error:
            raise EdgewakeError(
                f"setting `http`: cannot listen on {host}:{port} ({error})"
            ) from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/"
    finally:
        run(service.stop(runner))
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class _Service:
    def __init__(self, follower: OutputFollower, settings: Settings) -> None:
        self._follower, self._anonymous = follower, settings.allow_anonymous
        self._token = settings.token and settings.token.get_secret_value().encode()
        self._scanner, self._scans = ThreadPoolExecutor(1, "edgewake-scan"), 0
        self._under_way = 0
        self.app = app = web.Application(
            client_max_size=MOST_BODY_BYTES, middlewares=[_as_problems]
        )
        routes = make_routes(follower, settings.name)
        for name, route in routes.items():
            handler = self._handler(name, route)
            app.add_routes([web.get(f"/v1/{name}", handler), web.post(f"/v1/{name}", handler)])
        for path, (file, kind) in _PAGE.items():
            app.router.add_get(path, _fixed(files(__package__).joinpath(file).read_bytes(), kind))
        document = msgspec.json.encode(openapi(routes))
        app.router.add_get("/openapi.json", _fixed(document, "application/json"))
        app.router.add_get("/live", _fixed(b"live\n", "text/plain"))
        app.router.add_get("/ready", self._ready)
        app.router.add_get("/metrics", self._metrics)

    async def stop(self, runner: web.AppRunner) -> None:
        """aiohttp's own cleanup would no longer read a body that is on its way."""
        for site in runner.sites:
            await site.stop()
        deadline = time.monotonic() + STOP_SECONDS
        while self._under_way and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await runner.cleanup()

    async def _ready(self, _request: web.Request) -> web.Response:
        self._follower.current()
        return web.Response(text="ready\n")

    async def _metrics(self, _request: web.Request) -> web.Response:
        metrics.STALENESS.set(self._follower.staleness)
        metrics.SKIPPED.set(self._follower.skipped)
        body = generate_latest(metrics.REGISTRY)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    def _handler(self, name: str, route: Route) -> Handler:
        read, seconds = _reader(route.arguments), metrics.REQUEST_SECONDS.labels(name)

        async def handle(request: web.Request) -> web.Response:
            began = time.perf_counter()
            self._admit(request)
            self._under_way += 1
            try:
                respond = partial(route.respond, await read(request))
            finally:
                self._under_way -= 1
            response = _json(200, await self._scan(respond) if route.scans else respond())
            seconds.observe(time.perf_counter() - began)
            return response

        return handle

    def _admit(self, request: web.Request) -> None:
        """With no token, a page from elsewhere could reach loopback under a name of its own."""
        if self._token:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            given_bytes = given.strip().encode(errors="replace")
            if not (scheme.lower() == "bearer" and hmac.compare_digest(given_bytes, self._token)):
                raise Refusal(401, "give the token, as the header `Authorization: Bearer TOKEN`")
        elif not (self._anonymous or _is_loopback(_host_of(request.host))):
            raise Refusal(403, "without a token, the Host header must name a loopback address")

    async def _scan(self, respond: Callable[[], object]) -> object:
        if self._scans >= MOST_SCANS:
            raise Refusal(429, f"{MOST_SCANS} audiences or searches are waiting; try again")
        self._scans += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._scanner, respond)
        finally:
            self._scans -= 1


def _reader(kind: type[msgspec.Struct]) -> Callable[[web.Request], Awaitable[object]]:
    """Make the function that reads arguments from a query string, or from a body of JSON."""
    decode, fields = msgspec.json.Decoder(kind).decode, msgspec.json.schema_components([kind])[1]
    repeated = {
        name
        for name, schema in fields[kind.__name__]["properties"].items()
        if any(one.get("type") == "array" for one in schema.get("anyOf", [schema]))
    }

    async def read(request: web.Request) -> object:
        query = request.query
        if request.method == "POST":
            if query:
                raise Refusal(400, "a POST takes its arguments in the body, and none in the URL")
            if (request.content_length or 0) > MOST_BODY_BYTES:
                raise Refusal(413, f"the body is over {MOST_BODY_BYTES >> 20} MiB")
            async with asyncio.timeout(BODY_SECONDS):
                return decode(await request.read())
        given: dict[str, Any] = {}
        for name, value in query.items():
            if name in repeated:
                given.setdefault(name, []).append(value)
            elif name in given:
                raise Refusal(400, f"give `{name}` only once")
            else:
                given[name] = value
        return msgspec.convert(given, kind, strict=False)

    return read


@web.middleware
async def _as_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        status, cause = refusal.args
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        status, cause = 400, f"wrong arguments: {error}"
    except TimeoutError:
        status, cause = 408, f"the body took over {BODY_SECONDS:.0f} s"
    except EdgewakeError as error:
        status, cause = 409 if isinstance(error, NoLists) else 503, str(error)
    except web.HTTPClientError as error:
        status, cause = error.status, error.text or error.reason
    except ConnectionError:
        raise
    except Exception:
        log.error("a request failed", traceback=traceback.format_exc())
        status, cause = 500, "the service has a fault; its log has the traceback"
    if request.path.startswith("/v1/"):
        metrics.REFUSALS.labels(status).inc()
    response = _json(status, Problem(cause))
    response.headers.update({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    return response


def _json(status: int, answer: object) -> web.Response:
    body = msgspec.json.encode(answer)
    return web.Response(status=status, body=body, content_type="application/json", headers=_HEADERS)


def _fixed(body: bytes, kind: str) -> Handler:
    async def handle(_request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8", headers=_PAGE_HEADERS)

    return handle


def _host_of(header: str) -> str:
    return header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]


@lru_cache(64)
def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
