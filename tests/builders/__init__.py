"""Functions that write small logs of each format for the tests."""
