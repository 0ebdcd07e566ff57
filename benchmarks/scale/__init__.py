"""What ordinary use costs at a hundred million rows, and among many threads and datasets."""
