"""The Agent Trajectory Interchange Format, and the Harbor trials that hold it."""
