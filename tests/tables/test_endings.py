"""What ended a run, and which run a ticket's outcome decides."""

import pytest

import episodic_analysis as ea
from tests.logs import log_of, rows
from tests.tables.test_tables import event, phase

START, FAILED = event("phase_start", phase="a"), event("phase_end", success=False)
PASSED, CEILING = event("phase_end", success=True), event("cost_ceiling")
BAD, GOOD = (event("tool_call", tool="t", is_error=failed) for failed in (True, False))
GAVE_UP = event("completion", success=False)
ENDINGS = {
    "the last error": ([START, BAD, BAD, FAILED], ("error", "a", 3)),
    "a retry worked": ([START, BAD, GOOD, FAILED], (None, "a", None)),
    "a ceiling before an error": ([START, BAD, CEILING, FAILED], ("ceiling", "a", None)),
    "a ceiling outside phases": ([CEILING, GAVE_UP], ("ceiling", None, None)),
    "a ceiling that it got past": ([START, CEILING, PASSED, *phase("b", False)], (None, "b", None)),
    "an error in a phase that passed": ([START, BAD, PASSED, GAVE_UP], (None, None, None)),
    "stopped long after an error": ([START, BAD, *[event("llm_call")] * 2], ("cut_off", "a", None)),
    "stopped by a crash": ([START, event("error"), *[event("llm_call")] * 2], ("error", "a", 2)),
}


@pytest.mark.parametrize(("records", "ending"), ENDINGS.values(), ids=ENDINGS)
def test_what_ended_a_run(tmp_path, records, ending):
    assert rows(log_of(tmp_path, *records).runs, "end_fault", "end_phase", "end_step") == [ending]


@pytest.mark.parametrize("times", [(9, 1, 5), (None, None, None)])
def test_a_tickets_outcome_decides_its_latest_run_and_labels_all(tmp_path, times):
    ends = [
        event("completion", at, run_id=run_id, ticket="T", success=False)
        for run_id, at in zip("cba", times, strict=True)
    ]
    log = log_of(tmp_path, *ends).with_outcomes([{"ticket": "T", "success": True, "by": "ci"}])
    assert rows(log.where(status="succeeded").runs, "run_id") == ["c" if times[0] else "a"]
    assert rows(log.runs, "by") == ["ci"] * 3


def test_outcomes_in_a_windows_code_page_are_refused(tmp_path):
    log, path = log_of(tmp_path, GAVE_UP), tmp_path / "outcomes.csv"
    text = "run_id;success;team\r\nr;WAHR;Müller\r\n"
    path.write_bytes(text.encode("cp1252"))
    with pytest.raises(ea.EpisodicError, match=r"outcomes.csv:2: .*CSV UTF-8"):
        log.with_outcomes(path)
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.encode(encoding))
        assert rows(log.with_outcomes(path).runs, "status", "team") == [("succeeded", "Müller")]


def test_a_run_without_its_main_agent_takes_its_subagents_model_and_turns(tmp_path):
    request = event("llm_call", run_id="child", parent_run_id="absent", model="m")
    assert rows(log_of(tmp_path, request, request).runs, "main_model", "turns") == [("m", 2)]
