"""One webdataset program, run with its own import and with the adapter's."""
