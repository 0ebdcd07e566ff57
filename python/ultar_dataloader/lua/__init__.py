"""Rows from a Lua script: the Python side, and beside it the modules that a script requires."""
