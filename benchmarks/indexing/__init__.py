"""Indexing and export, beside tar and the indexers of other loaders."""
