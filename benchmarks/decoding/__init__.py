"""From tar to augmented batches, and clips of long videos."""
