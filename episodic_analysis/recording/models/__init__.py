"""Recording model requests: over HTTP, or through a wrapped function."""
