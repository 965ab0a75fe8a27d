"""The edge model's state as records, and its digest."""
