"""Writes shards: from Python's samples, from files and archives, and from a version."""
