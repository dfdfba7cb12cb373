"""Prices, and the charges that count each dollar once."""
