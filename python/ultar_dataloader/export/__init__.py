"""Writes other tools' index files from ours, with a module for each tool.

Each has an `export` function, which takes the shards and a `Destination`, and raises `ExportError`
for what its tool would not read as Ultar does.
"""
