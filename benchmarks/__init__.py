"""Benchmarks on public streams. Run one as `python -m benchmarks.NAME --data DIR`."""
