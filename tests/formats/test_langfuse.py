"""Langfuse's trace downloads."""

import pytest

import episodic_analysis as ea
from tests.builders.evaluation_logs import MODEL, langfuse_download, observation
from tests.logs import log_of, rows


def load(folder, *observations):
    """Version 4 writes no `trace`."""
    return log_of(folder, {"observations": observations, "scores": []})


def test_a_score_is_a_label_and_no_outcome(tmp_path):
    log = log_of(tmp_path, langfuse_download())
    found = rows(log.runs, "status", "application", "score_off topic", "active_ms")
    assert found == [("unknown", "builder", "1", 6000)]


def test_a_download_without_its_trace(tmp_path):
    log = load(tmp_path, *langfuse_download()["observations"])
    assert rows(log.runs, "application", "llm_calls", "tool_errors") == [("builder", 2, 1)]
    assert log.titles().tolist() == ["build it"]


@pytest.mark.parametrize(("total", "counts"), [(167, (100, 50, 17)), (110, (50, 50, 10))])
def test_the_total_says_whether_the_parts_overlap(tmp_path, total, counts):
    usage = {"input": 100, "input_cached_tokens": 50, "output": 10, "output_reasoning_tokens": 7}
    log = load(tmp_path, observation("g", "GENERATION", 0, usageDetails=usage | {"total": total}))
    assert rows(log.llm_calls, "input_tokens", "cache_read_tokens", "output_tokens") == [counts]


def test_costs(tmp_path):
    usage = {"usageDetails": {"input": 100, "output": 10}}
    log = load(
        tmp_path,
        observation("wrapper", "GENERATION", 0, **usage, totalCost=0.5),
        observation("logged", "GENERATION", 1, "wrapper", **usage, costDetails={"total": 0.5}),
        observation("estimated", "GENERATION", 2, **usage, model=MODEL),
        observation("unpriced", "GENERATION", 3, **usage, model="our-own"),
        observation("uncounted", "GENERATION", 4, model=MODEL),
    )
    assert rows(log.llm_calls, "cost_usd") == [0.5, pytest.approx(0.00015), None, None]


def test_an_error_that_reaches_the_root_fails_the_run(tmp_path):
    failure = {"level": "ERROR", "statusMessage": "overloaded"}
    log = load(
        tmp_path,
        observation("root", "SPAN", 0, None, **failure),
        observation("g", "GENERATION", 0, model=MODEL, **failure),
    )
    assert rows(log.runs, "status", "llm_calls") == [("failed", 0)]
    assert rows(log.errors, "error_type", "message") == [("api_error", "overloaded")]


def test_a_real_tool_is_named_by_its_span(corpus):
    log = ea.load(corpus / "langfuse")
    assert rows(log.tool_calls, "tool") == ["searchLangfuseDocs"]


def test_an_answer_of_the_api_is_named_and_not_read(tmp_path):
    answer = {"htmlPath": "/t", "observations": [observation("g", "GENERATION", 0)], "scores": []}
    with pytest.raises(ea.EpisodicError, match="Langfuse's API"):
        log_of(tmp_path, answer)


def test_a_scores_comment_is_shown_and_searched(tmp_path):
    download = langfuse_download()
    download["trace"]["scores"][0]["comment"] = "It talks of the weather."
    log = log_of(tmp_path, download)
    assert log.search("weather").table.field.tolist() == ["reasoning"]
    assert log.run("trace-1").steps().reasoning.iloc[-1] == "off topic: It talks of the weather."
