"""What would limit a node with many cores: Python's lock, in decoding and beside a step."""
