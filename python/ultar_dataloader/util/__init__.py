"""Argument checks, wording, hashes and local files: what has nothing to do with shards."""
