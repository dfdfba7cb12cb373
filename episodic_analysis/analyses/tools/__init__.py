"""Which tool to fix."""
