"""`pack`: files, records or a version as a series of shards."""
