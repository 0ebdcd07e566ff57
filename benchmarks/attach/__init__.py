"""Tables whose cells name the members of shards."""
