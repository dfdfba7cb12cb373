"""Playing a recorded run back."""
