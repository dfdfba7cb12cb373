"""The cache: parsed events and derived tables, kept on disk between loads."""
