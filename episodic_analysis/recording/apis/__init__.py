"""The three model APIs as they appear on the wire: requests, replies and streams."""
