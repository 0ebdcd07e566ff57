"""`tokenize`: texts from tables or a dataset, written as token pairs."""
