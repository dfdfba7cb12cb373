"""Why runs fail."""
