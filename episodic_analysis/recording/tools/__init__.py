"""Recording tool calls: wrapped ones, and those that only the messages show."""
