"""Holds edge models in the Python of any release, and calls their methods for another process.

It uses only the public surface, and is run as a script, so it needs nothing of this checkout.
"""

import pickle
import sys
import time

from edgewake.core import EdgeLedger, EdgeModel
from edgewake.core.ledger import Ownership


def cpu_to_learn(src: list[str], dst: list[str], ts: list[float]) -> float:
    model, began = EdgeModel(), time.process_time()
    model.learn(src, dst, ts)
    return time.process_time() - began


def main() -> None:
    states = {}
    while sys.stdin.buffer.peek(1):
        ownership, method, arguments = pickle.load(sys.stdin.buffer)
        if method == "cpu_to_learn":
            result = cpu_to_learn(*arguments)
        elif method == "new":
            states[ownership], result = EdgeLedger(Ownership(*ownership), drift=0.05), None
        else:
            result = getattr(states[ownership], method)(*arguments)
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
