"""Compare a loaded log with a server's ledger."""

from collections import Counter

import pytest

import episodic_analysis as ea
from conformance.server import Server
from episodic_analysis.schema import TOKENS


def assert_spend_matches(log: ea.Log, server: Server) -> None:
    assert server.charges, "the agent made no request"
    spend = log.spend.to_pandas()
    for name in TOKENS:
        served = sum(getattr(charge, name) for charge in server.charges)
        assert spend[name].sum() == served, f"{name}: read {spend[name].sum()}, served {served}"
    assert spend.cost_usd.sum() == pytest.approx(sum(c.cost_usd for c in server.charges))


def assert_outcomes_match(log: ea.Log, server: Server) -> None:
    calls = log.tool_calls.select("tool", "outcome").to_pyarrow().to_pylist()
    assert Counter((call["tool"], call["outcome"]) for call in calls) == Counter(server.outcomes)


def assert_matches_ledger(log: ea.Log, server: Server) -> None:
    """Tokens, cost and tool outcomes equal the ledger's, and every line was understood."""
    assert_spend_matches(log, server)
    assert_outcomes_match(log, server)
    assert log.problems.to_pyarrow().to_pylist() == []
