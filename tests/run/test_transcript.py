import json
import re
import stat

import nbformat
import pandas as pd
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

import episodic_analysis as ea
from episodic_analysis.commands.show import show
from episodic_analysis.formats import log_texts
from tests.browser import HOSTILE, jupyterlab, needs_chromium, visit, visit_file
from tests.builders.agent_logs import pi_header, pi_message, pi_reply
from tests.builders.claude_logs import answer, assistant, text, use, user
from tests.builders.examples import EXAMPLES
from tests.logs import log_of, write

SECRET = "sk-ant-api03-" + "aB3dE6gH9j" * 5
EDIT = {"file_path": "/w/a.py", "old_string": "x = 1\ny = 2", "new_string": "x = 1\ny = 3"}
IN_SUBAGENT = {"isSidechain": True, "agentId": "a1"}


def session(folder, words="Fix the total", *more):
    """An edit, a failed test, and a subagent. The first request costs 10,000 x $3 a million."""
    write(
        folder / "s1.jsonl",
        user(words),
        assistant("m1", "r1", use("t1", "Edit", **EDIT), usage={"input_tokens": 10_000}, second=1),
        answer("t1", "updated", second=2),
        assistant("m2", "r2", text(words), use("t2", command="pytest"), second=3),
        answer("t2", f"Exit code 1\nAssertionError: {words}", is_error=True, second=5),
        assistant("m3", "r3", use("t3", "Task", prompt="Look", subagent_type="Explore"), second=6),
        user("Look", second=7, **IN_SUBAGENT),
        assistant("m4", "r4", text("Found it"), second=8, **IN_SUBAGENT),
        answer("t3", "done", second=9, toolUseResult={"agentId": "a1"}),
        assistant("m5", "r5", text("It went from $121 to $100."), second=10),
        *more,
    )
    return ea.load(folder / "s1.jsonl")


def test_the_text_has_each_message_request_and_call(tmp_path):
    shown = str(session(tmp_path).run("s1").transcript())
    for line in ("> Fix the total", "Model  [$0.03, 10k context", "Edit: /w/a.py  [ok, +1 -1"):
        assert line in shown
    assert re.search(r" x = 1\n +-y = 2\n +\+y = 3\n", shown)
    assert "Bash: pytest  [failed, exit 1, 2.0s]" in shown
    assert re.search(r"Subagent Explore.*\n(.*\|.*\n)*.*\| +Found it\n.*Model", shown)


def test_around_reads_only_the_steps_near_it(tmp_path):
    call = {"event": "tool_call", "run_id": "r", "tool": "read"}
    long = "\n".join(f"row {n}" for n in range(50))
    run = log_of(tmp_path, *(call | {"args": {"n": n}, "result": long} for n in range(99))).run("r")
    near = run.transcript(around=50)
    assert [step["step"] for step in near.to_dict()["steps"]] == list(range(30, 71))
    assert "These are steps 30 to 70 of 99." in str(near)
    assert (str(near).count("row 25"), near.text(full=True).count("row 25")) == (1, 41)
    with pytest.raises(ea.EpisodicError, match="no step 100"):
        run.transcript(around=100)


def test_around_parses_only_near_lines_where_a_line_depends_on_earlier_ones(tmp_path, monkeypatch):
    lines = [pi_header()]
    for n in range(1500):
        lines += [pi_message(n, "user", f"ask {n}"), pi_reply(n, [text(f"answer {n}")])]
    run = log_of(tmp_path, *lines).run("pi-1")
    whole = run.transcript().to_dict()["steps"]
    parsed, source_of = [], log_texts.source_of

    def noting_lines(path, blocks, text):
        blocks = list(blocks)
        parsed.extend(number for block in blocks for number in block.numbers)
        return source_of(path, blocks, text)

    monkeypatch.setattr(log_texts, "source_of", noting_lines)
    near = run.transcript(around=2000).to_dict()["steps"]
    assert near == [step for step in whole if abs(step["step"] - 2000) <= 20]
    assert 1000 < len(parsed) < 1100


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_format_shows_all_its_cost_and_no_broken_link(tmp_path, name):
    (tmp_path / "log.jsonl").write_bytes(EXAMPLES[name])
    log = ea.load(tmp_path / "log.jsonl")
    run = log.run(log.runs.run_id.min().execute())
    transcript = run.transcript()
    costs = [step.get("cost_usd", 0) for step in transcript.to_dict()["steps"]]
    assert sum(costs) == pytest.approx(run.about["cost_usd"] or 0)
    html = transcript._repr_html_()
    assert set(re.findall('href="#(.*?)"', html)) <= set(re.findall(' id="(.*?)"', html))
    assert not re.search(r"\bNone\b", html + str(transcript))


def test_secrets_and_escape_codes_are_never_shown(tmp_path):
    run = session(tmp_path, f"Use \x1b]0;x\x07\x1b[2J\rthe key {SECRET}").run("s1")
    transcript = run.transcript()
    for shown in (str(transcript), transcript._repr_html_(), json.dumps(transcript.to_dict())):
        assert "[masked]" in shown
        assert SECRET[:20] not in shown
        assert "\x1b" not in shown
    assert "\r" not in transcript.text(full=True)


def test_text_that_has_gone_gets_one_line(tmp_path):
    run = session(tmp_path).run("s1")
    (tmp_path / "s1.jsonl").unlink()
    assert run.title is None
    assert run.transcript().to_dict()["notes"] == [
        "Can't read the text in s1.jsonl: No such file or directory."
    ]
    assert "Bash: pytest  [failed" in str(run.transcript())


def test_a_file_that_has_gone_leaves_the_titles_of_the_others(tmp_path):
    for name in "abc":
        write(tmp_path / f"{name}.jsonl", user(f"Fix {name}", session=name))
    log = ea.load(tmp_path)
    (tmp_path / "b.jsonl").unlink()
    assert log.titles().dropna().to_dict() == {"a": "Fix a", "c": "Fix c"}


@pytest.mark.parametrize(
    ("args", "changes"),
    [
        ({"edits": [{"oldText": "a", "newText": "b"}, {"oldText": "c", "newText": ""}]}, "+1 -2"),
        ({"patch": "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b"}, "+1 -1"),
        ({"file_path": "/w/x", "content": "a\nb"}, "+2 -0"),
    ],
)
def test_each_shape_of_edit_is_a_diff(tmp_path, args, changes):
    log = log_of(tmp_path, assistant("m", "r", use("t1", "Write", **args)), answer("t1", "done"))
    assert f"[ok, {changes}" in str(log.run("s1").transcript())


def test_a_long_message_folds_and_loses_nothing(tmp_path):
    lines = [f"line {n}." for n in range(60)]
    html = log_of(tmp_path, user("\n".join(lines))).run("s1").transcript()._repr_html_()
    start, folded = html.partition('class="ea-user"')[2].split("more characters")
    assert re.findall(r"line \d+\.", start + folded) == lines
    assert "line 20." in folded


def test_a_page_is_private_and_never_replaces_a_log(tmp_path):
    transcript = session(tmp_path).run("s1").transcript()
    assert stat.S_IMODE(transcript.save(tmp_path / "run.html").stat().st_mode) == 0o600
    with pytest.raises(ea.EpisodicError, match="is not a page"):
        transcript.save(tmp_path / "s1.jsonl")


def named(kind, **fields):
    return {"type": kind, "sessionId": "s1", **fields}


@pytest.mark.parametrize(
    ("more", "title"),
    [
        ([], "Fix the total"),
        ([named("ai-title", aiTitle="Old"), named("ai-title", aiTitle="New")], "New"),
        ([named("custom-title", customTitle="Mine"), named("ai-title", aiTitle="New")], "Mine"),
        ([{"type": "summary", "summary": "Another session", "leafUuid": "z"}], "Fix the total"),
        ([{"type": "summary", "summary": "Ours", "leafUuid": "z"}, user("x", uuid="z")], "Ours"),
        ([named("ai-title", aiTitle=f"Try {SECRET}")], "Try [masked]"),
        ([named("ai-title", aiTitle="Fix the <div> width")], "Fix the <div> width"),
        ([named("ai-title", aiTitle="a" * 100)], "a" * 79 + "…"),
    ],
)
def test_a_logged_title_wins_over_the_first_line(tmp_path, more, title):
    log = session(tmp_path, "Fix the total\nand more", *more)
    assert log.run("s1").title == title
    assert log.titles().to_dict() == {"s1": title}


def test_a_title_is_what_a_person_typed(tmp_path):
    automatic = (user("[Request interrupted by user]"), user("<task-notification>done"))
    typed = user("<ide_opened_file>a.py</ide_opened_file>\nWhy is it slow?")
    assert log_of(tmp_path, *automatic, typed, assistant()).run("s1").title == "Why is it slow?"


@pytest.mark.parametrize(("second", "title"), [("Fix it", "Fix it"), ("/clear", "/mode")])
def test_a_bare_command_is_a_title_only_if_nothing_says_more(tmp_path, second, title):
    assert log_of(tmp_path, user("/mode"), user(second), assistant()).run("s1").title == title


def test_a_report_shows_titles_and_its_table_is_unchanged(tmp_path):
    report = ea.cost_breakdown(session(tmp_path), by="run_id")
    assert "Fix the total" in repr(report)
    assert "Fix the total" not in report.table.to_csv()


def test_only_a_keyed_archive_has_titles_and_text(tmp_path):
    log, key = session(tmp_path, "Fix it", named("ai-title", aiTitle="Rounding")), b"k" * 32
    ea.Archive(tmp_path / "archive", key).add(log.with_outcomes([{"run_id": "s1", "success": 0}]))
    assert ea.load(tmp_path / "archive", key=key).run("s1").title == "Rounding"
    keyless = ea.load(tmp_path / "archive").run("s1")
    assert keyless.title is None
    assert str(keyless.transcript()).count("opened without a key") == 1


def test_steps_display_as_short_lines_and_stay_a_data_frame(tmp_path):
    steps = session(tmp_path, HOSTILE).run("s1").steps()
    assert re.search(r"tool_call +Bash +pytest +failed", repr(steps[steps.tool == "Bash"]))
    assert not re.search("NaN|None|<NA>|<script", steps._repr_html_())
    assert not re.search("NaN|None|<NA>", repr(steps))
    assert isinstance(steps, pd.DataFrame)
    assert steps["result"].dropna().iloc[0] == "updated"
    assert repr(steps[["result"]]) == repr(pd.DataFrame(steps)[["result"]])
    assert "mine" in repr(steps.assign(mine=1))


def test_the_command(tmp_path):
    run, path = session(tmp_path).run("s1"), str(tmp_path / "s1.jsonl")

    def invoke(*words):
        return CliRunner().invoke(show, ["s1", path, *words]).stdout

    assert invoke() == f"{run.transcript()}\n"
    steps = json.loads(invoke("--json", "--around", "3"))["steps"]
    assert (steps[2]["args"], steps[2]["result"]) == (EDIT, "updated")
    invoke("-o", str(tmp_path / "run.html"))
    assert "<title>Fix the total</title>" in (tmp_path / "run.html").read_text()


@needs_chromium
def test_in_a_browser_things_fold_links_lead_and_text_stays_text(tmp_path):
    path = session(tmp_path, HOSTILE).run("s1").transcript().save(tmp_path / "run.html")
    with visit_file(path, viewport={"width": 390, "height": 400}) as tab:
        page = tab.page
        expect(page.locator(".ea-user")).to_contain_text(HOSTILE)
        expect(page.locator(".ea-reply").first).to_contain_text(HOSTILE)
        for fold, inside in ((".ea-call", "ins"), (".ea-subagent", ".ea-reply")):
            expect(page.locator(f"{fold} {inside}")).to_be_hidden()
            page.locator(f"{fold} > summary").first.click()
            expect(page.locator(f"{fold} {inside}")).to_be_visible()
        page.locator(".ea-contents a").first.click()
        expect(page.locator(":target")).to_contain_text("pytest")
        expect(page.locator(":target")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert not page.locator("script, img").count()
        assert (tab.ran_log_text(), tab.blocked) == (False, [])


@needs_chromium
def test_on_a_phone_a_cost_without_a_context_size_stays_under_its_heading(tmp_path):
    log = log_of(tmp_path, {"event": "llm_call", "run_id": "r", "reply": "Done.", "cost_usd": 1})
    path = log.run("r").transcript().save(tmp_path / "run.html")
    with visit_file(path, viewport={"width": 390, "height": 400}) as tab:
        heading = tab.page.get_by_text("cost", exact=True).bounding_box()
        assert tab.page.locator(".ea-cost").bounding_box()["x"] == heading["x"]


@needs_chromium
def test_an_untrusted_notebook_folds_links_and_keeps_dollars(tmp_path):
    html = session(tmp_path, HOSTILE).run("s1").transcript()._repr_html_()
    output = nbformat.v4.new_output("display_data", {"text/html": html})
    cell = nbformat.v4.new_code_cell("run.transcript()", outputs=[output])
    notebook = nbformat.v4.new_notebook(cells=[cell])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "run.ipynb")
    with (
        jupyterlab(tmp_path, tmp_path / "home", "JupyterLab Dark") as address,
        visit(address("run.ipynb"), viewport={"width": 1200, "height": 420}) as tab,
    ):
        shown = tab.page.locator(".ea-transcript")
        expect(shown.locator(".ea-user")).to_contain_text(HOSTILE)
        failed = shown.locator(".ea-call").nth(1)
        expect(failed).not_to_be_in_viewport()
        shown.locator(".ea-contents a").first.click()
        expect(failed).to_be_in_viewport()
        shown.locator(".ea-call > summary").first.click()
        expect(shown.locator("ins")).to_be_visible()
        expect(shown.locator(".ea-reply").last).to_contain_text("It went from $121 to $100.")
        assert not shown.locator("script, img, mjx-container").count()
        assert not tab.ran_log_text()
