"""Token shards: making them, their size, and windows over them."""
