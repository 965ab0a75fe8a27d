"""What crosses a boundary: events, vectors, state records and settings."""
