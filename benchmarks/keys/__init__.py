"""The key index, beside SQLite and RocksDB."""
