"""Rows that are cut from the tokens of documents: windows, and the pieces that a plan packs."""
