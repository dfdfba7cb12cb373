"""`episodic report`: what its page says."""

import html
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import episodic_analysis as ea
from episodic_analysis.cli import main
from episodic_analysis.display.words import usd
from tests.formats.episodic.test_mapping import HOME_GROWN
from tests.logs import write

SECRET = "ghp_" + "a1B2" * 9


def report(folder, *arguments):
    result = CliRunner().invoke(
        main, ["report", *map(str, arguments), "-o", str(folder / "r.html")], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return (folder / "r.html").read_text()


def words(markup):
    return html.unescape(
        " ".join(re.sub(r"<style.*?</style>|<[^>]+>", " ", markup, flags=re.S).split())
    )


def tiles(page):
    found = re.findall(r'"label">([^<]+)</div><div class="value">(.*?)</div>', page)
    return {name: words(value) for name, value in found}


def card(page, title):
    found = rf'<summary><div class="label">{title}</div>.*?(?=<details class="card"|</section>)'
    return re.search(found, page, re.S)[0]


def rows_under(page, title):
    """The cells of the table on a card with this title, those that are folded included."""
    found = re.findall(r"<tr(?! class)[^>]*>(<td.*?)</tr>", card(page, title), re.S)
    return [[words(cell) for cell in re.findall(r"<td.*?</td>", row, re.S)] for row in found]


def assert_nothing_is_empty(page):
    assert not re.search(r"<tbody>\s*</tbody>", page)
    assert '<g class="marks"></g>' not in page
    for section in re.findall(r"</h2>(.*?)</section>", page, re.S):
        assert words(section)
    assert not re.search(r"\b(nan|NaN|NaT|undefined%)\b|<NA>", words(page))


def notebook(path, *cells):
    """Each cell is code, or a pair of its source and its tag; Markdown starts with "md:"."""
    made = []
    for source, *tags in (cell if isinstance(cell, tuple) else (cell,) for cell in cells):
        kind = "markdown" if source.startswith("md:") else "code"
        source = source.removeprefix("md:")
        made.append({"cell_type": kind, "source": source, "metadata": {"tags": tags}})
    path.write_text(json.dumps({"nbformat": 4, "cells": made}))
    return path


def test_the_sample_has_alarms_then_findings_and_no_code(sample_page):
    page = sample_page.read_text()
    top = words(page[: page.index("<main>")])
    assert top.index("simulated") < top.index("Early warning") < top.index("Why do runs fail?")
    assert "70 of 280 runs failed" in top
    assert re.search(r"Where does the money go\? With the same models.*Next: ", top)
    assert "From prompt_version v41 to v42. Worse" in top
    assert tiles(page) == {
        "Runs": "280",
        "Succeeded": "75%",
        "Total cost": "$104.28",
        "Tool calls": "2,637",
    }
    assert not re.search(r"import |LOGS|ea\.Study", words(page))
    assert str(Path(__file__).parents[2]) not in page
    assert_nothing_is_empty(page)


def test_every_link_leads_to_one_place_on_the_page(sample_page):
    page = sample_page.read_text()
    ids = re.findall(r' id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="#|url\(#)([^")]+)', page)) <= set(ids)


def test_every_run_that_is_named_links_to_its_story(sample_page):
    page = sample_page.read_text()
    above = re.sub(r"<svg.*?</svg>", "", page[: page.index('<section id="runs">')], flags=re.S)
    ids = set(ea.sample().runs.run_id.to_list())
    assert not ids & set(re.findall(r"\w+", words(re.sub(r"<a .*?</a>", "", above, flags=re.S))))
    named = ids & set(re.findall(r"\w+", words(above)))
    assert len(named) > 5
    assert named == set(re.findall(r"episodic show (\w+)", page))


def two_weeks(folder):
    """A $7 run, then four that cost $12 in all. The first goes on, for $7 more."""

    def run(name, day, cost, prompt):
        common = {"run_id": name, "ts": f"2026-05-{day:02}T12:00:00Z"}
        return [
            *([] if day == 9 else [common | {"event": "run_start", "project": name[:3]}]),
            common | {"event": "user_message", "prompt": prompt},
            common | {"event": "llm_call", "cost_usd": cost, "reply": "A private reply."},
            common | {"event": "tool_call", "tool": "read", "error": "No private file here"},
        ]

    records = [*run("api-long", 3, 7, "Move the private tables"), *run("api-long", 9, 7, "Go on")]
    for n in range(4):
        records += run(f"web-{n}", 10, 3, "Fix a private button")
    return write(folder / "my logs" / "log.jsonl", *records)


def test_the_most_expensive_project_and_run_have_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = report(tmp_path, two_weeks(tmp_path))
    top = words(page[: page.index("<main>")])
    assert "quotes titles" in top
    assert "($14.00), went on project api" in top
    assert "went on run “Move the private tables” (api-long)" in top
    assert "episodic show api-long 'my logs/log.jsonl'" in words(page)


@pytest.mark.parametrize(("runs", "rows", "stories"), [(19, 19, 19), (40, 25, 20)])
def test_a_table_of_runs_opens_to_more_runs(tmp_path, runs, rows, stories):
    records = []
    for n in range(runs):
        records.append({"run_id": f"r{n}", "event": "user_message", "prompt": f"Task {n}"})
        records.append({"run_id": f"r{n}", "event": "llm_call", "cost_usd": 100 - n})
    page = report(tmp_path, write(tmp_path / "log.jsonl", *records))
    assert [row[0] for row in rows_under(page, "Cost by run")] == [
        f"Task {n} r{n}" for n in range(rows)
    ]
    assert len(set(re.findall(r'href="(#run-\d+)"', card(page, "Cost by run")))) == rows
    assert page.count("episodic show r") == rows
    assert page[page.index('<section id="runs">') :].count('class="chart"') == stories


def test_last_shows_the_span_against_the_one_before(tmp_path):
    logs = two_weeks(tmp_path)
    page = words(report(tmp_path, logs, "--last", "7d", "--as-of", "2026-05-15"))
    now, before = "2026-05-08 to 2026-05-15", "2026-05-01 to 2026-05-08"
    assert f"Total cost $19.00 {now} as logged Before: $7.00 {before}" in page
    assert f"Tool calls 5 {now} 5 failed Before: 1 {before}" in page
    assert "the total went from $7.00 to $19.00 and the cost per run from $7.00 to $3.80" in page
    page = words(report(tmp_path, logs, "--last", "7d", "--as-of", "2026-05-08"))
    assert "Before: no runs 2026-04-24 to 2026-05-01" in page


def test_no_text_quotes_nothing(tmp_path):
    logs = two_weeks(tmp_path)
    page = report(tmp_path, logs, "--no-text")
    assert "private" not in page.lower()
    assert str(tmp_path) not in page
    assert tiles(page) == {"Runs": "5", "Total cost": "$26.00", "Tool calls": "6"}
    assert "hit 5 of 5 runs" in page


def test_what_the_logs_lack_takes_one_line(tmp_path):
    page = report(tmp_path, write(tmp_path / "log.jsonl", {"event": "tool_call", "tool": "grep"}))
    assert tiles(page) == {"Runs": "1", "Tool calls": "1"}
    assert "<b>Phase health.</b> These logs have no phases." in page
    assert page.count("How to read this") == page.count("<h3>")
    assert page.count("outcomes file") == 1
    assert "<h2>Why do runs fail?" not in page
    assert_nothing_is_empty(page)


def test_a_few_known_failures_give_no_success_rate(tmp_path):
    records = [{"event": "tool_call", "tool": "grep", "run_id": f"r{i}"} for i in range(5)]
    write(tmp_path / "log.jsonl", *records, {"event": "completion", "run_id": "r0", "ok": False})
    page = report(tmp_path, tmp_path / "log.jsonl")
    assert "Succeeded" not in tiles(page)
    assert "Whether most runs solved their task. To count them too, add" in page


def test_with_half_of_the_outcomes_the_tiles_and_the_overview_give_one_rate(tmp_path):
    records = [{"event": "tool_call", "tool": "grep", "run_id": name} for name in "ab"]
    write(tmp_path / "log.jsonl", *records, {"event": "completion", "run_id": "a", "ok": True})
    page = report(tmp_path, tmp_path / "log.jsonl")
    assert tiles(page)["Succeeded"] == "100%"
    assert "100% succeeded (of 1 with an outcome)" in page


def test_a_notebook_of_ones_own(tmp_path):
    (tmp_path / "beside.py").write_text("ANSWER = 42")
    own = notebook(
        tmp_path / "own.ipynb",
        "md:# Weekly\n\nFor *the team*.",
        ("LOGS = None", "parameters"),
        "import altair as alt, episodic_analysis as ea\nfrom beside import ANSWER",
        "log = ea.load(LOGS)",
        "print('first <b>', ANSWER)\ndisplay(ea.tool_performance(log))\nprint('last')",
        ("raise ValueError", "skip-report"),
        "alt.Chart(log.tool_calls[['tool']].execute()).mark_bar().encode(y='tool')",
        f"import pandas as pd\npd.DataFrame({{'token': [{SECRET!r}]}})",
        f"print({SECRET!r})",
    )
    logs = write(tmp_path / "it's here" / "log.jsonl", {"event": "tool_call", "tool": "grep"})
    page = report(tmp_path, logs, "--notebook", own)
    assert "<h1>Weekly</h1>" in page
    assert "<em>the team</em>" in page
    assert re.search(r"first &lt;b&gt; 42.*Tool performance.*last.*<svg.*grep.*token", page, re.S)
    assert SECRET not in page
    assert "<script" not in page
    assert "import" not in words(page)


def test_the_katas(corpus, tmp_path):
    katas = corpus / "claude-code/katas"
    page = report(tmp_path, katas, "--outcomes", f"{katas}-outcomes.csv")
    assert tiles(page) == {
        **{"Runs": "78", "Succeeded": "69%"},
        **{"Total cost": "at least $58.83", "Tool calls": "1,314"},
    }
    assert re.search(r"56% \(\$32\.72\).{0,20} re-sending the starting context", words(page))
    commands = [row[1] for row in rows_under(page, "Tool performance") if row[0] == "Bash"]
    assert {"pnpm test", "pnpm install", "tsc"} <= set(commands)
    assert (
        sum("ERR_PNPM_IGNORED_BUILDS" in row[0] for row in rows_under(page, "Recurring errors"))
        == 1
    )
    assert {"v3-basic-tdd", "25", "24", "96%", "$0.59"} <= set(rows_under(page, "What to keep")[0])
    assert "workflow and model_setting" in page
    assert_nothing_is_empty(page)


FOLDERS = [
    *("claude-code/projects", "claude-code/github-bench/cli", "claude-code/one-run-twice"),
    *("codex/git-sync", "codex/sregym", "otlp/vercel.jsonl", "otlp/tempo-adk.json", "chat"),
    *(f"home-grown/{name}" for name in HOME_GROWN),
]


def as_toml(format):
    lines = [f"cumulative = {json.dumps(format.cumulative)}"]
    for table in ("fields", "events"):
        pairs = getattr(format, table).items()
        lines += [f"[{table}]", *(f"{json.dumps(k)} = {json.dumps(v)}" for k, v in pairs)]
    return "\n".join(lines)


@pytest.mark.parametrize("name", FOLDERS)
def test_real_logs_give_their_totals(corpus, tmp_path, name):
    expected, options = json.loads((corpus / "expected.json").read_text())[name], []
    if format := HOME_GROWN.get(name.removeprefix("home-grown/")):
        options = ["--format", write(tmp_path / "format.toml", as_toml(format))]
    page = report(tmp_path, corpus / name, *options)
    shown = {name: value.removeprefix("at least ") for name, value in tiles(page).items()}
    for key, tile in {"runs": "Runs", "tool_calls": "Tool calls", "cost_usd": "Total cost"}.items():
        if key in expected:
            assert shown[tile] == (
                usd(expected[key]) if key == "cost_usd" else f"{expected[key]:,}"
            )
    assert "<svg" in page
    assert_nothing_is_empty(page)


def test_a_log_with_unknown_event_names_gets_a_warning(tmp_path):
    records = [{"event": name, "run_id": "r"} for name in ("tool.start", "tool.start", "llm_call")]
    page = report(tmp_path, write(tmp_path / "log.jsonl", *records))
    assert "Most events have names that are unknown here, such as tool.start," in words(page)


def test_without_costs_failures_are_still_explained(tmp_path):
    call = {"event": "llm_call", "model": "unheard-of"}
    end = {"event": "completion", "success": False, "error": "The disk is full"}
    records = [{"run_id": name, **event} for name in "ab" for event in (call, end)]
    page = report(tmp_path, write(tmp_path / "log.jsonl", *records))
    assert "<h2>Why do runs fail?" in page
    assert "2 of 2 runs failed" in words(card(page, "Failure causes"))
    assert "<h2>Where does the money go?" not in page
