"""Deriving fields, packing records, and a dataset as arrays."""
