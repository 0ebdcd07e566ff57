"""Streams: which rows a rank gets, in what order, and how it goes on after a restart."""
