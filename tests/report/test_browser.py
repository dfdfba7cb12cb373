"""The page in a browser: on a desk, on a phone and on paper."""

import re
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from tests.browser import HOSTILE, needs_chromium, visit_file
from tests.logs import write
from tests.report.test_report import SECRET, report

pytestmark = needs_chromium

A4_TEXT_WIDTH = 688  # pixels: 210 mm, less the margins
OPEN_ALL = "document.querySelectorAll('details').forEach(part => part.open = true)"
# The text of each cell, chart label and finding that runs past the side of its card.
CUT_OFF = """() => [...document.querySelectorAll('.card :is(td, th, text, .ea-finding > div)')]
    .filter(part => {
        const box = part.getBoundingClientRect()
        const card = part.closest('.card').getBoundingClientRect()
        return box.width && (box.right > card.right || box.left < card.left)
    }).map(part => part.textContent)"""


@pytest.fixture(scope="module")
def visited(sample_page):
    with visit_file(sample_page) as tab:
        yield tab


@pytest.fixture
def page(visited):
    visited.page.emulate_media(media="screen")
    visited.page.set_viewport_size({"width": 1200, "height": 900})
    visited.page.goto(urljoin(visited.page.url, "r.html"))
    yield visited.page
    assert (visited.blocked, visited.errors) == ([], [])


def card(page, title):
    return page.locator("details.card", has=page.locator(".label", has_text=title))


def test_a_run_s_name_leads_to_its_story_timeline_and_command(page):
    link = card(page, "Cost by run").locator("td a").first
    run_id = link.locator(".ea-run-id").inner_text()
    run = page.locator(link.get_attribute("href"))
    expect(run.locator(".story")).to_be_hidden()
    link.click()
    expect(run.locator(".ea-headline")).to_be_in_viewport()
    expect(run.locator(".command code")).to_have_text(f"episodic show {run_id}")
    expect(run.locator(".chart .marks rect").first).to_be_visible()


def test_cards_and_tables_open(page):
    costs = card(page, "Cost by day")
    expect(costs.locator(".chart")).to_be_hidden()
    costs.locator("summary").first.click()
    expect(costs.locator(".chart .marks rect").first).to_be_visible()
    expect(costs.locator("td", has_text="2026-05-31")).to_be_visible()
    oldest = costs.locator("td", has_text="2026-05-04")
    expect(oldest).to_be_hidden()
    costs.get_by_text("more rows").click()
    expect(oldest).to_be_visible()


def test_on_a_phone_nothing_is_off_screen_or_too_small(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.evaluate(OPEN_ALL)
    card(page, "Failure causes").locator(".ea-run a").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(CUT_OFF) == []
    assert page.locator(":target .ea-finding").first.bounding_box()["height"] < 200
    assert page.locator(":target .chart .tick").first.bounding_box()["height"] >= 11


def test_on_a_phone_each_label_is_beside_its_bar(page):
    """A label that wraps must not push the others down."""
    page.set_viewport_size({"width": 390, "height": 800})
    labels = card(page, "Tool performance").locator(".names div")
    labels.first.evaluate("label => label.append(' with a name that takes two lines')")
    boxes = [label.bounding_box() for label in labels.all()]
    middles = [box["y"] + box["height"] / 2 for box in boxes]
    assert len(middles) > 2
    assert middles == pytest.approx([middles[0] + 24 * n for n in range(len(boxes))], abs=0.5)


def test_on_a_phone_a_group_without_a_name_keeps_its_heading(page, sample_page, tmp_path):
    projects = [{"project": "a"}, {"project": "b"}, {}]
    runs = [{"event": "run_start", "run_id": f"r{n}"} | own for n, own in enumerate(projects)]
    charges = [{"event": "llm_call", "run_id": f"r{n}", "cost_usd": 3 - n} for n in range(3)]
    html = report(tmp_path, write(tmp_path / "log.jsonl", *runs, *charges))
    sample_page.with_name("unnamed.html").write_text(html)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(urljoin(page.url, "unnamed.html"))
    names = card(page, "Cost by project").locator("td:first-child:visible")
    assert names.all_inner_texts() == ["a", "b", "\N{EN DASH}"]


def test_on_a4_no_table_loses_a_column(page):
    page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    expect(card(page, "Cost by day").locator(".chart")).to_be_visible()  # though it is folded
    page.evaluate(OPEN_ALL)
    assert page.evaluate(CUT_OFF) == []


def test_log_text_stays_text(page, sample_page, tmp_path):
    failure = {"error": f"{HOSTILE} {SECRET}", "duration_ms": 5, "phase": HOSTILE}
    records = []
    for run in "ab":
        common = {"run_id": HOSTILE + run, "ticket": HOSTILE}
        records += [
            common | {"event": "user_message", "prompt": f"<img src=x onerror=window.ran=1> {n}"}
            for n in (SECRET, 2)
        ]
        records += [common | {"event": "tool_call", "tool": t} | failure for t in (HOSTILE, "grep")]
    html = report(tmp_path, write(tmp_path / "<img src=x>.jsonl", *records))
    assert SECRET not in html
    # Without its policy, which is a second guard, to show that the first holds.
    sample_page.with_name("hostile.html").write_text(re.sub(r"<meta http-equiv.*", "", html))
    page.goto(urljoin(page.url, "hostile.html"))
    page.locator("a", has_text="<img src=x onerror=window.ran=1> [masked]").first.click()
    expect(page.locator(":target .said")).to_contain_text("<img src=x")
    expect(page.locator("td", has_text=HOSTILE).first).to_be_visible()
    expect(page.locator(":target .names", has_text="script>window.ran").first).to_be_visible()
    assert page.locator("script, img").count() == 0
    assert page.evaluate("window.ran") is None
