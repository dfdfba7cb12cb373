"""Search the text of runs: scan bytes for candidates, then match what a reader would see."""
