"""Shards in object stores and on web servers.

The engine plans reads of URLs as it does those of files, and hands each to a `Service` as a ticket.
That asks `Objects`, which knows versions and caches, and which asks the URL's `Server` for the
rest. Its requests pass through the `Client`, which paces them and tries them again.
"""
