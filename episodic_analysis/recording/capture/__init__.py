"""Seeing an agent's model requests and tool calls as it makes them, and writing their lines."""
