"""What `state_dict` gives and `load_state_dict` takes. Whatever a state holds is input.

It imports msgspec, so a stream imports it only when it is asked for a state.
"""
