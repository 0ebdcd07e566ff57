"""Packing rows into groups."""
