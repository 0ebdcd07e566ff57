"""Push and pull, beside DVC and restic."""
