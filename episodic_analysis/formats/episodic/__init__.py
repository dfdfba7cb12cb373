"""The episodic format, and home-grown logs that map onto it."""
