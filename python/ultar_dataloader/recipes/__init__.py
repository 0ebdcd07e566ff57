"""A dataset is an immutable recipe, which can be made again as it was at an earlier edition."""
