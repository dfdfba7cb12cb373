"""Tools: finding their functions and arguments, and judging their requests and results."""
