"""Reading from a web server."""
