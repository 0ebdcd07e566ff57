"""Gzipped tars and zips, indexed and read in place."""
