"""A deduplicating store of versions. docs/store.md describes it and its formats."""
