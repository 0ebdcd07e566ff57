"""The web viewer. It changes nothing, and trusts neither the data nor the request."""
