"""Detection of duplicate images and of repeated writers."""
