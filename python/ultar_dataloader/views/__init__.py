"""Row numbers to byte ranges: subsets, columns, and the reading of rows."""
