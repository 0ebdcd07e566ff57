"""The version of the package, of its commands and of ultar-index. The builds read this line."""

__version__ = "0.2.0"
