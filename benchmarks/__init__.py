"""Measure Ultar beside its peers, and compare the figures with the project's targets."""
