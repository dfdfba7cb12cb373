"""What filled each agent's context, and what it cost. docs/cost.md gives the rules."""
