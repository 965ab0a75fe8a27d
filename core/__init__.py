"""The learning: numpy and numba, with no I/O, clock or Kafka."""

from edgewake.core.edge_ledger import EdgeLedger
from edgewake.core.edge_model import EdgeModel
from edgewake.core.tensor.ledger import TensorLedger
from edgewake.core.tensor.model import TensorModel

__all__ = ["EdgeLedger", "EdgeModel", "TensorLedger", "TensorModel"]
