"""The key index, and lookups in it."""
