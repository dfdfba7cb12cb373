import base64
import json
import zlib
from datetime import date
from decimal import Decimal
from functools import partial

import altair as alt
import numpy as np
import pandas as pd
import pytest
import vl_convert

import episodic_analysis as ea
from episodic_analysis.display import charts, renderer, words
from episodic_analysis.display.cells import cell
from episodic_analysis.display.grid import table_html, table_text
from episodic_analysis.display.palette import FIXED
from episodic_analysis.display.shown_rows import shown_rows

SECRET = "sk-ant-api03-" + "aB3dE6gH9j" * 5
COSTS = pd.DataFrame({"phase": ["refine", "execute"], "cost_usd": [1.0, 3.0]})


def bars(frame=COSTS, **options):
    named = {"label": "phase", "value": "cost_usd", "title": "Title", "axis": "cost"}
    drawn = charts.bars(frame, **named | options)
    return drawn and renderer.ready(drawn)


def rows(chart, layer=0):
    spec = renderer.ready(chart).to_dict()
    return spec["datasets"][(spec | spec["layer"][layer])["data"]["name"]]


@pytest.mark.parametrize("unknown", [None, np.nan, pd.NA, pd.NaT])
@pytest.mark.parametrize("column", ["cost_usd", "error_rate", "p95_ms", "input_tokens", "tool"])
def test_unknown_is_a_dash(column, unknown):
    assert cell(column, unknown) == words.UNKNOWN


@pytest.mark.parametrize(
    ("column", "value", "text"),
    [
        ("cost_usd", 0.00001, "<$0.0001"),
        ("cost_usd", 0.0996, "$0.10"),
        ("cost_per_success", 999.999, "$1,000"),
        ("share", 0.9996, ">99.9%"),
        ("p95_ms", 3_599_700, "1h 00m"),
        ("tokens_saved", Decimal(1_421_938), "1.42M"),
        ("calls", np.int64(12_345), "12,345"),
        ("line", 12_345, "12345"),
        ("day", date(2026, 2, 28), "2026-02-28"),
        ("always", np.False_, "no"),
    ],
)
def test_a_value_is_formatted_in_its_column_s_unit(column, value, text):
    assert cell(column, value) == text


def test_the_noise_of_a_sum_does_not_change_the_rounding():
    assert words.usd(0.125 + 1e-15) == words.usd(0.125 - 1e-15)


def test_a_secret_is_masked_before_the_text_is_cut():
    assert words.plain(f"the key {SECRET} was refused", 24) == "the key [masked] was re…"


def test_a_table_shows_its_first_rows_and_counts_the_rest():
    table = pd.DataFrame({"tool": [f"t{n}" for n in range(40)], "p50_ms": 1500.0, "empty": None})
    lines = table_text(shown_rows(table), {}).splitlines()
    assert lines[:2] == ["tool   p50", "t0    1.5s"]
    assert lines[-2:] == ["t14   1.5s", "25 more rows"]
    shown, folded = table_html(table).split("<details")
    assert (shown.count("<tr>"), folded.count("<tr>")) == (16, 26)


def test_a_table_holds_the_row_that_its_headline_names():
    table = pd.DataFrame({"tool": [f"t{n}" for n in range(40)], "calls": 1})
    shown = repr(ea.Report("Tools", table, "It is t31 that fails."))
    assert shown.splitlines()[-3:] == ["t14       1", "t31       1", "24 more rows"]


def test_a_table_of_days_shows_the_newest_and_the_one_in_its_headline():
    table = pd.DataFrame({"day": pd.date_range("2026-01-01", periods=30), "cost_usd": 1.0})
    lines = repr(ea.Report("Cost", table, "The most went on 2026-01-03.")).splitlines()
    assert [line[5:10] for line in (*lines[4:6], lines[-2])] == ["01-03", "01-16", "01-30"]


def test_files_of_one_name_can_be_told_apart():
    table = pd.DataFrame({"file": [f"{trial}/{'x' * 50}/log.jsonl" for trial in "ab"]})
    assert all(f">{file}<" in table_html(table) for file in table["file"])


def test_bars_that_are_runs_have_their_titles():
    table = pd.DataFrame({"run_id": ["r1", "r2"], "cost_usd": [2.0, 1.0]})
    draw = partial(charts.bars, table, label="run_id", value="cost_usd", title="", axis="")
    report = ea.Report("Cost", table, "", draw=draw, titles=lambda _: {"r1": "Fix the login"})
    assert [row["run_id"] for row in rows(report.chart(), 1)] == ["r1: Fix the login", "r2"]


def test_a_random_id_and_a_path_are_shortened_but_kept_in_a_tooltip():
    ids = ["ef958aa1-0e93-49f0-bb71-150f63befcd1", "019d7d08-46c9-7f73-affe-4e6ca9852d56"]
    html = table_html(pd.DataFrame({"run_id": ids, "file": f"{'a' * 50}/b.jsonl"}))
    assert f'title="{ids[0]}">ef958aa1-0e93<' in html
    assert f">{ids[1]}<" in html  # runs that start together share its start
    assert 'a/b.jsonl">b.jsonl<' in html


def test_an_example_s_step_stands_beside_its_run():
    table = pd.DataFrame({"tool": ["a", "b"], "example_run_id": ["r1", None], "example_step": 7})
    html = table_html(table)
    assert (html.count("step 7 of run"), html.count(">7<")) == (1, 0)


def test_a_report_of_a_query_takes_its_headline_from_the_first_row():
    table = pd.DataFrame({"after": [0.25, 2.0], "unit": ["share", "usd"], "low": [None, 1.0]})
    assert ea.Report.of("", table, "{after}, {low}").headline == f"25%, {words.UNKNOWN}"


def test_rows_may_differ_in_unit():
    table = pd.DataFrame({"after": [0.25, 2.0], "unit": ["share", "usd"]})
    assert table_text(shown_rows(table), {}).split() == ["after", "25%", "$2.00"]


def test_a_report_is_several_outputs_so_that_the_chart_shows():
    report = ea.Report("Cost", COSTS, "Execute costs most.", ["A note."], bars, shown=["cost_usd"])
    outputs = dict(report._outputs())
    assert list(outputs) == ["headline", "chart", "table", "notes"]
    assert outputs["table"]["text/plain"].split() == ["cost", "$1.00", "$3.00"]
    assert repr(report).endswith("$3.00\n\n- A note.")


def test_a_report_says_its_headline_once_and_a_bare_chart_says_it_too():
    report = ea.Report("Cost", COSTS, "It is cheap.", draw=lambda: bars(title="It is cheap."))
    assert "title" not in dict(report._outputs())["chart"].to_dict()
    assert report.chart().to_dict()["title"]["text"] == ["It is cheap"]


def test_an_empty_report_shows_no_empty_chart_or_table():
    report = ea.Report("Cost", COSTS[:0], "Nothing was spent.", draw=lambda: bars(COSTS[:0]))
    assert [part for part, _ in report._outputs()] == ["headline"]
    assert report.chart().to_dict()["title"]["text"] == ["Nothing was spent"]


def test_a_report_masks_secrets_everywhere():
    table = COSTS.assign(phase=["refine", SECRET])
    report = ea.Report(SECRET, table, SECRET, [SECRET], lambda: bars(table, title=SECRET))
    outputs = dict(report._outputs()) | {"chart": report.chart().to_dict()}
    for shown in (repr(report), *map(json.dumps, outputs.values())):
        assert "[masked]" in shown
        assert SECRET[:20] not in shown


def test_bars_are_sorted_and_the_smallest_add_up_to_one():
    many = pd.DataFrame({"phase": list("abcde"), "cost_usd": [1.0, 5.0, 2.0, None, 4.0]})
    labels = [(row["phase"], row["total text"]) for row in rows(bars(many, top=2), 1)]
    assert labels == [("b", "$5.00"), ("e", "$4.00"), ("2 others", "$3.00")]
    assert [row["phase"] for row in rows(bars(many, top=2, other=False), 1)] == ["b", "e"]


def test_bars_say_what_the_baseline_was():
    chart = bars(COSTS.assign(before_usd=[2.0, None]), baseline="before_usd")
    assert [row["total text"] for row in rows(chart, 1)] == ["$3.00", "$1.00 (was $2.00)"]


def test_a_phase_has_its_colour_whatever_else_is_drawn():
    color = bars(color="phase").to_dict()["layer"][0]["encoding"]["color"]
    assert color["scale"]["range"] == [FIXED["refine"], FIXED["execute"]]
    assert color["legend"] is None  # the bars' own labels say it


def test_a_few_whole_numbers_have_no_ticks_between_them():
    frame = COSTS.assign(k=[1, 2])
    chart = charts.over_time(frame, time="k", value="cost_usd", line=True, title="", axis="")
    chart = renderer.ready(chart)
    svg = vl_convert.vegalite_to_svg(chart.to_dict())
    assert (">2<" in svg, ">1.5<" in svg) == (True, False)


def test_a_label_named_image_is_not_given_to_tooltips_as_one():
    chart = bars(COSTS.rename(columns={"phase": "image"}), label="image")
    assert chart.to_dict()["layer"][0]["encoding"]["tooltip"][0]["title"] == "Image"


def test_days_stack_and_read_as_in_their_own_zone():
    day = pd.Timestamp("2026-02-28", tz="Pacific/Auckland")
    frame = COSTS.assign(day=day)
    chart = charts.over_time(frame, time="day", value="cost_usd", color="phase", title="", axis="")
    chart = renderer.ready(chart)
    assert [(row["phase"], row["cost_usd"]) for row in rows(chart)] == [
        ("refine", 1),
        ("execute", 3),
    ]
    assert ">$4.00<" in vl_convert.vegalite_to_svg(chart.to_dict())  # the top of the stack
    assert ">Feb 28<" in vl_convert.vegalite_to_svg(chart.to_dict())


def test_a_user_can_change_a_chart_by_its_columns_names():
    first = bars().layer[0].transform_filter(alt.datum.cost_usd > 2)
    svg = vl_convert.vegalite_to_svg(first.to_dict())
    assert ("cost: $3.00" in svg, "cost: $1.00" in svg) == (True, False)


@pytest.mark.parametrize("name", ["a.b[0]", 'it\'s "x"', "stack order", "back\\slash", "模型"])
def test_any_label_name_can_be_a_field(name):
    frame = COSTS.rename(columns={"phase": name}).assign(group="all")
    svg = vl_convert.vegalite_to_svg(bars(frame, label="group", color=name).to_dict())
    assert svg.count('aria-roledescription="bar"') == 2
    assert "undefined" not in svg


def test_an_interval_may_be_unknown():
    frame = COSTS.assign(low=[0.5, None], high=[2.0, None])
    ends = {"low": "low", "high": "high", "title": "", "axis": ""}
    chart = charts.intervals(frame, label="phase", value="cost_usd", **ends)
    assert [(row["low"], row["high"]) for row in rows(chart)] == [(0.5, 2)]
    assert [row["cost_usd"] for row in rows(chart, 1)] == [1, 3]


def test_a_chart_is_a_specification_and_a_picture(monkeypatch):
    monkeypatch.delenv(renderer.NO_PICTURES, raising=False)
    with alt.renderers.enable("default"):
        data, _ = renderer.ready(bars())._repr_mimebundle_()
    assert set(data) == {"application/vnd.vegalite.v5+json", "image/png", "text/plain"}
    assert base64.b64decode(data["image/png"]).startswith(b"\x89PNG")


def test_a_user_s_own_renderer_is_left_alone():
    with alt.renderers.enable("json"):
        renderer.ready(bars())
        assert alt.renderers.active == "json"


def test_a_picture_is_compressed_without_changing_a_pixel(monkeypatch):
    def chunks(png):
        found, at = {}, 8
        while at < len(png):
            end = at + 8 + int.from_bytes(png[at : at + 4])
            assert zlib.crc32(png[at + 4 : end]).to_bytes(4) == png[end : end + 4]
            kind = png[at + 4 : at + 8]
            found[kind], at = found.get(kind, b"") + png[at + 8 : end], end + 4
        return found | {b"IDAT": zlib.decompress(found[b"IDAT"])}

    monkeypatch.delenv(renderer.NO_PICTURES, raising=False)
    chart = charts.bars(COSTS, label="phase", value="cost_usd", title="Cost", axis="cost")
    chart = renderer.ready(chart)
    data, _ = renderer.render(chart.to_dict())
    packed = base64.b64decode(data["image/png"])
    loose = vl_convert.vegalite_to_png(chart.to_dict())
    assert chunks(packed) == chunks(loose)
    assert len(packed) < len(loose) / 2


def test_a_text_table_shortens_random_ids_so_that_titles_fit():
    run_id = "c6533991-5707-4094-a756-614132c9eb65"
    text = table_text(shown_rows(pd.DataFrame({"run_id": [run_id]})), {run_id: "Fix it"})
    assert text.splitlines()[1] == "c6533991-5707  Fix it"


def test_the_order_of_a_sum_does_not_change_a_chart():
    """These are one sum, added up in two orders. They lie on either side of a half."""
    low, high = (
        renderer._safe({"cost_usd": usd}) for usd in (0.44606654999999995, 0.44606655000000006)
    )
    assert low == high
