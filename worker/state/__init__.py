"""The copy in RocksDB, and restoring from it and from Kafka."""
