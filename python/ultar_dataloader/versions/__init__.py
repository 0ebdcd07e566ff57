"""Numbered versions of a folder, with deletions and overlays. See docs/versions.md."""
