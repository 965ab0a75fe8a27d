"""The names of `protocol`, under the import path that release 0.1 gave them."""

from edgewake.core.protocol import Changes, Ownership, Records, Vectors
from edgewake.core.protocol import ModelState as Ledger

__all__ = ["Changes", "Ledger", "Ownership", "Records", "Vectors"]
