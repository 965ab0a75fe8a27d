"""Programs written for release 0.1 import from `edgewake.core.ledger`."""

from edgewake import core
from edgewake.core import protocol
from edgewake.core.ledger import Changes, Ledger, Ownership, Records, Vectors


def test_the_release_s_import_path_builds_a_ledger_and_names_what_it_returns():
    ledger = core.TensorLedger(Ownership(), drift=0.05)
    ledger.finish_load()
    ledger.model.learn_texts(["one two three"])
    changes = ledger.changes()
    assert isinstance(changes, Changes)
    assert isinstance(changes.private, Records)
    assert isinstance(changes.vectors[0], Vectors)
    assert Ledger is protocol.ModelState
    assert core.Ownership is Ownership
