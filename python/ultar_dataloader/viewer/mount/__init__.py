"""A dataset as a read-only file system."""
