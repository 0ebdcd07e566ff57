"""Shards in object stores and on web servers.

The engine plans reads of URLs as it does those of files, and hands each to a `Service` as a ticket.
That asks `Objects`, which knows versions and caches, and which asks the `Client` for the rest.
"""
