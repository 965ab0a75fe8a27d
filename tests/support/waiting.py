"""Waiting on conditions, with limits that hold on a busy machine."""

import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

PATIENCE = 180.0  # a first start also compiles the kernels


def wait_until(
    condition: Callable[[], Result], what: str, patience: float = PATIENCE, pause: float = 0.05
) -> Result:
    """Return the condition's first true result."""
    deadline = time.monotonic() + patience
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {patience:.0f} s for {what}")
        time.sleep(pause)
    return result


def eventually(check: Callable[[], Result], patience: float = 45.0) -> Result:
    """Repeat a check until its assertions hold. The last failure is the one raised."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.3)
