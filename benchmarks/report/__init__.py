"""Verdicts, tables and plots, for the terminal and the docs."""
