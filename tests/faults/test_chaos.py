"""Faults mixed at random. The seed's lowest bits choose static membership and keyless input."""

import pytest

from tests.support.chaos import Chaos
from tests.support.promises import check_promises


@pytest.mark.parametrize("seed", [1, 2])
def test_the_promises_hold_through_a_few_random_faults(deploy, seed):
    chaos = Chaos(deploy, seed, broker=None)

    chaos.run(faults=5)

    check_promises(chaos.deployment)


@pytest.fixture(scope="module")
def own_broker(start_broker):
    return start_broker()


@pytest.mark.on_demand
@pytest.mark.parametrize("seed", range(100, 120))
def test_the_promises_hold_through_many_random_faults(own_broker, deploy, seed):
    chaos = Chaos(deploy, seed, own_broker)

    chaos.run(faults=12)

    check_promises(chaos.deployment)
    print(f"seed {seed}: {len(chaos.deployment.sent)} events, faults {dict(chaos.struck)}")
