"""The one-liners of docs/analyses.md, against the sample's lines read with the standard library."""

import json
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from ibis import _

import episodic_analysis as ea
from episodic_analysis.bundled import folder


@pytest.fixture(scope="module")
def ask():
    """Evaluate the line that the page gives under a question."""
    page = (Path(__file__).parents[2] / "docs/analyses.md").read_text(encoding="utf-8")
    lines, names = dict(re.findall(r"^# (.*\?)\n(.*)", page, re.MULTILINE)), {"ea": ea, "_": _}
    names["log"] = ea.sample()
    return lambda question: eval(lines[question], names)


@pytest.fixture(scope="module")
def events():
    """The events of each kind, with their run's ticket."""
    found, tickets = defaultdict(list), {}
    for path in sorted((folder("data") / "sample").glob("*.jsonl")):
        for line in path.read_text(encoding="utf-8").splitlines():
            if line.endswith("}"):  # one line is damaged
                event = json.loads(line)
                ticket = tickets.setdefault(event["run_id"], event.get("ticket"))
                found[event["event"]].append(event | {"ticket": ticket})
    return found


def test_which_phases_fail_most_often(events):
    ended = Counter(end["phase"] for end in events["phase_end"])
    failed = Counter(end["phase"] for end in events["phase_end"] if not end["success"])
    table = ea.phase_health(ea.sample()).table
    rates = sorted(((failed[phase] / n, phase) for phase, n in ended.items()), reverse=True)
    assert list(zip(table.failure_rate, table.phase, strict=True)) == rates


def test_the_p95_turn_count_of_a_phase(ask, events):
    turns = [end["turns"] for end in events["phase_end"] if end["phase"] == "refine"]
    assert ask("What is the p95 turn count of the refine phase?") == np.percentile(turns, 95)


def test_which_tools_are_slowest(events):
    totals = Counter()
    for event in events["tool_call"] + events["tool_response"]:
        totals[event["tool"]] += event.get("duration_ms", 0)
    table = ea.tool_performance(ea.sample(), by="tool").table
    assert table.tool.tolist() == [tool for tool, _ in totals.most_common()]
    assert table.total_ms.tolist() == pytest.approx([totals[tool] for tool in table.tool])


def test_the_average_cost_per_ticket_per_phase(ask, events):
    costs = defaultdict(Counter)
    for end in events["phase_end"]:
        costs[end["phase"]][end["ticket"]] += end["cost_usd"]
    found = dict(ask("What is the average cost per ticket per phase?").to_numpy())
    # The crashed run logs no total for validate, so its calls there add a little.
    assert found.pop("validate") == pytest.approx(np.mean([*costs.pop("validate").values()]), 0.01)
    assert found == pytest.approx({p: np.mean([*c.values()]) for p, c in costs.items()})


def test_which_tickets_hit_ceilings(ask, events):
    hits = events["cost_ceiling"]
    every = {hit["ticket"] for hit in hits}
    assert set(ask("Which tickets hit cost ceilings before producing output?")) == every
    assert set(ask("Which tickets always hit one?")) == every == {"SHOP-77", "BILL-310", "SHIP-204"}
    recent = [
        hit["ticket"] for hit in hits if hit["phase"] == "refine" and hit["ts"] > "2026-05-25"
    ]
    found = ask("Which tickets hit one in the refine phase last week?")
    assert sorted(found) == sorted(recent) == ["BILL-310", "SHOP-77"]


def test_why_a_pull_request_opened_as_a_draft(ask):
    run = ask("Why did this pull request open as a draft, and which call set that off?")
    sentence = (
        "The pull request opened as a draft because blast_radius set force_draft at turn 14 in the "
        'validate phase with reason "calculateInvoiceTotal has 12 direct consumers".'
    )
    assert sentence in " ".join(repr(run).split())
    assert ea.policy_flags(ea.sample().where(ticket="BILL-482")).headline == sentence
