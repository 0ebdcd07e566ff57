"""Every feature through each interface that users call, on inputs that nothing was tuned to."""
