"""Records what the model is given, so that a restore can give it the same again."""

import time
from collections.abc import Sequence

import msgspec

from edgewake.core.protocol import BeforeKernel, Records
from edgewake.schemas.events import Event
from edgewake.schemas.stored.manifest import Journal
from edgewake.schemas.stored.state_records import (
    ENTRY,
    Call,
    encode_call,
    encode_entry,
    numbered_key,
    seal,
)
from edgewake.worker.models.learner import Learner


class JournalWriter:
    """Passes calls on to the learner. `stored` is the journal as the next manifest names it."""

    def __init__(self, learner: Learner, stored: Journal) -> None:
        self.stored = stored
        self.pending_bytes = 0
        self.is_whole = stored.is_open  # it has all that the model got since the checkpoint
        self._learner = learner
        self._calls: list[msgspec.Raw] = []
        self._seconds = 0.0
        self._budget_spent = False

    def learn(self, events: Sequence[Event], before_kernel: BeforeKernel = None) -> int:
        began, self._budget_spent = time.thread_time(), False
        steps = self._learner.learn(events, before_kernel)
        self._record(events, began)
        return steps

    def train(self, steps: int) -> int:
        """Even a call that takes no step may draw a random number, so it is recorded too."""
        if self._budget_spent:
            return 0
        began = time.thread_time()
        taken = self._learner.state.train(steps)
        self._budget_spent = taken < steps
        self._record(steps, began)
        return taken

    def note_other_input(self) -> None:
        """Note that the model got something from another worker."""
        self.is_whole = self._budget_spent = False

    @property
    def seconds(self) -> float:
        """The CPU time that the model took for the journal's calls, as a restore would again."""
        return self.stored.seconds + self._seconds

    def write_entry(self, changelog: Records) -> None:
        """Add the calls since the last commit to its records."""
        end = self.stored.end
        for payload in encode_entry(self._calls) if self._calls else ():
            key, end = numbered_key(ENTRY, end), end + 1
            changelog.add(0, key, seal(key, payload))
        self._move_to(Journal(self.stored.first, end, self.seconds, is_open=True))

    def restart(self, is_open: bool) -> None:
        """Begin anew, as a checkpoint holds all that came so far."""
        self._move_to(Journal(self.stored.end, self.stored.end, is_open=is_open))
        self.is_whole = is_open

    def _record(self, call: Call, began: float) -> None:
        if self.is_whole:
            self._seconds += time.thread_time() - began
            self._calls.append(encode_call(call))
            self.pending_bytes += len(self._calls[-1])

    def _move_to(self, stored: Journal) -> None:
        self.stored, self._calls, self._seconds, self.pending_bytes = stored, [], 0.0, 0
