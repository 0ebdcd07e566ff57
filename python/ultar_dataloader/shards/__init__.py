"""Finding, indexing and opening shards."""
