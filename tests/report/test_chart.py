"""The page's own drawing of a chart puts each mark where its value is."""

import re

import pandas as pd

from episodic_analysis.display import charts
from episodic_analysis.report.chart import chart_html


def found(spec, pattern):
    return re.findall(pattern, chart_html(spec))


def ticks(spec):
    return found(spec, r'class="tick[^>]*>([^<]+)')


def test_bars_stack_along_one_scale():
    frame = pd.DataFrame({"tool": list("aab"), "kind": list("xyx"), "cost_usd": [1.0, 3.0, 2.0]})
    spec = charts.bars(frame, label="tool", value="cost_usd", color="kind", title="", axis="")
    assert found(spec, r'<rect x="([\d.]+)%" width="([\d.]+)%" y="([\d.]+)"') == [
        ("0.00", "25.00", "4.0"),
        ("0.00", "50.00", "28.0"),
        ("25.00", "75.00", "4.0"),
    ]
    assert ticks(spec) == ["$0", "$1", "$2", "$3", "$4"]


def test_days_keep_their_gaps():
    days = pd.to_datetime(["2026-02-27", "2026-03-02"])
    frame = pd.DataFrame({"day": days, "p95_ms": [120_000.0, 240_000.0]})
    spec = charts.over_time(frame, time="day", value="p95_ms", title="", axis="")
    assert found(spec, r'<rect[^>]* height="([\d.]+)"') == ["110.0", "220.0"]
    assert ticks(spec) == ["0", "1m", "2m", "3m", "4m", "Feb 27", "Mar 2"]


def test_times_that_are_a_year_apart_give_the_year():
    times = pd.to_datetime(["2025-01-01 10:00", "2025-01-01 11:00", "2026-06-01 00:00"])
    frame = pd.DataFrame({"at": times, "calls": 1})
    spec = charts.over_time(frame, time="at", value="calls", line=True, title="", axis="")
    assert re.fullmatch(r"\w+ \d+, 2026", ticks(spec)[-1])


def test_an_interval_may_cross_zero():
    frame = pd.DataFrame({"name": ["a"], "share": [0.1], "low": [-0.1], "high": [0.3]})
    names = {"label": "name", "value": "share", "low": "low", "high": "high"}
    spec = charts.intervals(frame, **names, title="", axis="", reference=0)
    assert found(spec, r'<line x1="([\d.]+)%" x2="([\d.]+)%"') == [
        ("25.0", "25.0"),
        ("0.0", "100.0"),
    ]
    assert found(spec, r'<svg x="([\d.]+)%"') == ["50.0"]
