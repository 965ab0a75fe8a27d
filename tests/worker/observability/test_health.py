from contextlib import closing
from http.client import HTTPConnection

import pytest

from edgewake.worker.observability.health import STALL_SECONDS, Health, serve
from tests.support.broker import free_port


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_the_probes_follow_the_loop(host):
    now = 0.0
    health, port = Health(lambda: now), free_port()

    def statuses():
        for path in ("/live", "/ready", "/metrics", "/other"):
            with closing(HTTPConnection(f"{host}:{port}")) as connection:
                connection.request("GET", path)
                yield connection.getresponse().status

    stop = serve(f"{host}:{port}", health)
    try:
        assert list(statuses()) == [200, 503, 200, 404]
        health.beat()
        health.ready = True
        assert list(statuses()) == [200, 200, 200, 404]
        now += STALL_SECONDS
        assert next(statuses()) == 503
    finally:
        stop()
