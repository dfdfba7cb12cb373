"""A run as a conversation to read: as HTML, as plain text, or as data."""
