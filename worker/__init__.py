"""The loop, Kafka, RocksDB and the command line."""
