"""Two runs side by side: their steps, aligned, and where they differ."""
