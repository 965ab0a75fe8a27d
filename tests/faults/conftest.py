"""Here, `deploy` makes deployments whose workers can be held at any stage."""

import contextlib
from collections.abc import Iterator

import pytest

from tests.support.faulty import FaultyDeployment


@pytest.fixture
def deploy(broker, tmp_path) -> Iterator:
    with contextlib.ExitStack() as stack:
        yield lambda brokers=broker.address, **settings: stack.enter_context(
            FaultyDeployment(brokers, tmp_path, **settings)
        )
