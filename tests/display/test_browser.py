"""Displays as a user meets them: in JupyterLab, with no network."""

import re

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.sign import NotebookNotary
from playwright.sync_api import expect

import episodic_analysis as ea
from tests.browser import HOSTILE, jupyterlab, needs_chromium, visit, visit_file
from tests.logs import write

pytestmark = needs_chromium

CELLS = {
    "log": "import episodic_analysis as ea\nlog = ea.load('log.jsonl')\nlog",
    "run": "log.run('r1')",
    "timeline": "log.run('r1').chart()",
    "report": "ea.tool_performance(log)",
    "chart": "ea.tool_performance(log).chart()",
    "errors": "ea.recurring_errors(log)",
    "steps": "log.run('r1').steps()",
}
WHITE = re.compile(r"\(255, 255, 255")
BLACK = re.compile(r"\(0, 0, 0")
CHARTS = ("timeline", "report", "chart")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A log whose tool is named as markup, and a notebook that was run on it."""
    folder = tmp_path_factory.mktemp("notebooks")
    call = {"event": "tool_call", "tool": HOSTILE, "duration_ms": 5, "error": HOSTILE}
    events = [
        {"event": "run_start", "ticket": HOSTILE, "version": HOSTILE},
        {"event": "phase_start", "phase": "execute"},
        *[call] * 5,
        *[{"event": "tool_call", "tool": "pay", "error": "Spent $121 of $100"}] * 6,
        {"event": "llm_call", "reply": "That took $1 and then $2.", "cost_usd": 1},
        {"event": "phase_end", "phase": "execute", "success": False},
        {"event": HOSTILE, HOSTILE: 1},
    ]
    write(folder / "log.jsonl", *({"run_id": "r1", **event} for event in events))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    NotebookClient(notebook).execute(cwd=folder)
    nbformat.write(notebook, folder / "cloned.ipynb")
    return folder


def outputs(tab):
    areas = tab.page.locator(".jp-Notebook .jp-Cell-outputArea")
    return {name: areas.nth(n) for n, name in enumerate(CELLS)}


def assert_log_text_stayed_text(tab):
    shown = outputs(tab)
    for name in ("log", "run", "report"):
        expect(shown[name].locator(".ea").first).to_contain_text("</script><script>")
    expect(shown["report"].locator("td").first).to_have_text(HOSTILE)
    for name in ("errors", "steps"):
        expect(
            shown[name].locator("td", has_text=re.compile(r"Spent \$.+ of \$")).first
        ).to_be_visible()
    expect(shown["run"].locator(".ea-quote").last).to_have_text("That took $1 and then $2.")
    assert not tab.page.locator(".ea script, .ea img, mjx-container").count()
    assert not tab.ran_log_text()
    assert tab.blocked == []


def test_a_cloned_notebook_shows_pictures_before_any_cell_has_run(folder, tmp_path):
    with jupyterlab(folder, tmp_path) as address, visit(address("cloned.ipynb")) as tab:
        for name in CHARTS:
            picture = outputs(tab)[name].locator(".jp-RenderedImage img")
            expect(picture).to_be_visible()
            assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 500
        assert_log_text_stayed_text(tab)


def test_a_trusted_notebook_shows_charts_with_tooltips_in_any_theme(folder, tmp_path):
    (tmp_path / "data").mkdir()
    with NotebookNotary(data_dir=str(tmp_path / "data")) as notary:
        notary.sign(nbformat.read(folder / "cloned.ipynb", 4))
    lab = jupyterlab(folder, tmp_path, theme="JupyterLab Dark")
    with lab as address, visit(address("cloned.ipynb")) as tab:
        for name in CHARTS:
            chart = outputs(tab)[name].locator("svg.marks")
            expect(chart.locator(".role-axis-label text", has_text="script>").first).to_be_visible()
            for text in (".role-axis-label text", ".mark-text.role-mark text"):
                expect(chart.locator(text).first).to_have_css("fill", WHITE)
        chart.locator(".mark-rect.role-mark path").first.hover()
        tooltip = tab.page.locator("#vg-tooltip-element")
        expect(tooltip).to_contain_text("script>window.ran=1")
        assert not tooltip.locator("script, img").count()
        assert_log_text_stayed_text(tab)

        for item in ("Settings", "Theme", "JupyterLab Light"):
            labels = tab.page.locator(".lm-MenuBar-itemLabel, .lm-Menu-itemLabel")
            labels.get_by_text(item, exact=True).click()
        for text in (".role-axis-label text", ".mark-text.role-mark text", ".role-title-text text"):
            expect(chart.locator(text).first).to_have_css("fill", BLACK)
        assert not chart.locator(":scope > rect:not([fill=transparent])").count()


def test_a_saved_chart_keeps_log_text_as_text(folder, tmp_path):
    """Altair itself writes the specification into a script element."""
    chart = ea.load(folder / "log.jsonl").run("r1").chart()
    chart.save(tmp_path / "chart.html", inline=True, embed_options={"renderer": "svg"})
    with visit_file(tmp_path / "chart.html") as tab:
        expect(tab.page.locator(".role-axis-label text", has_text="script>")).to_be_visible()
        assert not tab.ran_log_text()
        assert (tab.blocked, tab.errors) == ([], [])
