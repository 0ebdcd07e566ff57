"""A file by its path or its URL."""
