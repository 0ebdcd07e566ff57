"""`derive`: a function's results as side shards."""
