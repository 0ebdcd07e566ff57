"""Ways to look at a dataset: `web/` is the viewer, and `mount/` the file system."""
