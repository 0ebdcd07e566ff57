"""Matching the rows of two sides by their keys."""
