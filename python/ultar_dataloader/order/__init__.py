"""Which row stands at each position, and which positions each rank takes. It is arithmetic only.

A *position* counts the rows of all ranks. A *place* counts the rows of one source, on through its
epochs. Checkpoints rely on all that is here: the same arguments must give the same rows for ever.
"""
