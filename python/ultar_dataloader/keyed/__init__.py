"""What stands on keys and indexes alone: lookups, subsets, metadata and joins."""
