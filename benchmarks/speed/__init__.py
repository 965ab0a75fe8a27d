"""Benchmarks through real Apache Kafka, with real worker processes."""
