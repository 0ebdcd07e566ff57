"""One class for each kind of server, behind the interface in `server`."""
