"""The web viewer and the mount."""
