"""Golden runs: the pytest fixture that holds an agent to a recording."""
