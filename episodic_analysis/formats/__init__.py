"""Records to events: one module or folder a format."""
