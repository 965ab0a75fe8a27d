"""The published vectors: making their records, and reading them back."""
