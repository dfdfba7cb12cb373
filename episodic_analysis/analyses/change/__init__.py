"""Whether things changed, and since when."""
