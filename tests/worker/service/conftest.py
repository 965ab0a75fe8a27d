from typing import NamedTuple

import pytest

from tests.support.deployments import Deployment
from tests.support.shop import catalogue, purchases, start_service


class Shop(NamedTuple):
    deployment: Deployment
    url: str
    token: str


@pytest.fixture(scope="module")
def shop(broker, tmp_path_factory):
    """A worker with output settings of its own, and a service that is told none of them."""
    output = {"output_format": "json", "topic_per_role": True}
    with Deployment(broker.address, tmp_path_factory.mktemp("shop")) as deployment:
        deployment.send([*catalogue(), *purchases()])
        deployment.start(output_topic=f"{deployment.name}-shelves", **output)
        deployment.wait_until_caught_up()
        token = "a-token-of-enough-length"
        yield Shop(deployment, start_service(deployment, token=token)[1], token)
