"""The learning: numpy and numba, with no I/O, clock or Kafka."""
