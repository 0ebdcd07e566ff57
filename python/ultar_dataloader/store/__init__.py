"""A deduplicating store of versions. See docs/store.md, and docs/formats.md for its objects.

A shard's payloads are cut into chunks apart from its headers, so a shard that is written again
with new dates costs only those. A push notices objects that are missing or of the wrong size, but
reads no stored chunk back. That is left to `verify`.
"""
