"""Every figure in the corpus's expected.json. One that is not measured here fails the test."""

import json
import os
from functools import cached_property
from pathlib import Path

import pandas as pd
import pytest

import episodic_analysis as ea
from episodic_analysis.formats.copilot.lines import Line
from episodic_analysis.formats.opencode.records import Record
from episodic_analysis.formats.registry import traits_of
from episodic_analysis.readers.lines import LineReader
from episodic_analysis.readers.records import source_of
from episodic_analysis.schema import TOKENS
from tests.formats.episodic.test_mapping import HOME_GROWN

CORPUS = os.environ.get("EPISODIC_CORPUS")
EXPECTED = json.loads(Path(CORPUS, "expected.json").read_text()) if CORPUS else {"no corpus": {}}
# The expected cost of these is ours, at list prices. Of the others, it is what the log says.
PRICED = ("claude-code/katas", "claude-code/projects", "claude-code/team")
# These log a command's exit code without flagging it, and the expected errors include it.
WITH_EXIT_CODES = ("copilot", "gemini", "opencode")


def total(column):
    """None where no row says."""
    return column.sum() if column.notna().any() else None


def assert_close(found, expected, key):
    if isinstance(expected, dict):
        for part in expected:
            assert_close(found[part], expected[part], part)
    else:
        assert found == (expected if expected is None else pytest.approx(expected, abs=5e-6)), key


class Figures:
    """Has a method for each key of expected.json but the token counts."""

    def __init__(self, corpus, name):
        self.name, self.path = name, corpus / name
        self.log = ea.load(self.path, format=HOME_GROWN.get(name.removeprefix("home-grown/")))
        self.run_rows, self.spend = self.log.runs.to_pandas(), self.log.spend.to_pandas()
        self.calls = self.log.tool_calls.to_pandas()

    def __getitem__(self, key):
        if key not in TOKENS:
            return getattr(self, key)()
        # Inspect's own totals give 0 for a count that no request logs.
        return self.spend[key].sum() if self.name == "inspect/tests" else total(self.spend[key])

    @cached_property
    def events(self):
        return self.log.events.to_pandas()

    def records(self, kind):
        """Each file's records as its reader decodes them, for what no table keeps."""
        for file in self.log.files.to_pyarrow().to_pylist():
            path = str(self.path / file["file"])
            blocks = LineReader(path, unpack=traits_of(file["format"]).unpack).blocks()
            yield list(source_of(path, blocks).records(kind))

    def lines(self):
        return self.log.files.lines.sum().execute()

    def runs(self):
        return len(self.run_rows)

    def llm_calls(self):
        return total(self.run_rows.llm_calls)

    def assistant_messages(self):
        return self.events.event.isin(["llm_call", "planning"]).sum()

    def input_tokens_with_cache(self):
        return sum(self[name] or 0 for name in TOKENS[:3])

    def reasoning_tokens(self):
        """The tables have them only inside the output, so check that they are there once."""
        records = [record for file in self.records(Record) for record in file]
        messages = [message for record in records for message in record.messages or [record]]
        steps = pd.DataFrame([p.tokens for message in messages for p in message.parts if p.tokens])
        reasoning = steps.reasoning.sum()
        added = 0 if self.name == "opencode/v1.3" else reasoning
        assert self["output_tokens"] == steps.output.sum() + added
        return reasoning

    def runs_with_shutdown(self):
        """A shutdown whose counts are all 0 says nothing, and gives its run no total."""
        ends = [[x for x in file if x.type == "session.shutdown"] for file in self.records(Line)]
        counted = [end for end in ends if end and b'"inputTokens":0' not in bytes(end[-1].data)]
        assert self.events.run_id[self.events.event == "usage_total"].nunique() == len(counted)
        return sum(map(bool, ends))

    def cost_usd(self):
        assert not self.run_rows.cost_usd.eq(0).any()
        if self.name in PRICED:
            return round(self.spend.cost_usd.sum(), 4)
        logged = total(self.spend.cost_usd[self.spend.basis != "estimated"])
        # A logged 0 is no price, so the tables don't keep it.
        return 0 if logged is None and self.name.startswith(("opencode", "pi")) else logged

    def step_sums(self):
        calls = self.log.llm_calls.to_pandas()
        return {name: total(calls[name]) for name in EXPECTED[self.name]["step_sums"]}

    def tool_calls(self):
        return len(self.calls)

    def function_and_custom_tool_calls(self):
        return (~self.calls.tool.isin(["web_search", "tool_search"])).sum()

    def tool_calls_without_result(self):
        return self.calls.response_step.isna().sum()

    def subagent_calls(self):
        return self.calls.tool.eq("task").sum()

    def total_ms(self):
        return self.calls.duration_ms.sum()

    def tool_errors_flagged(self):
        return total(self.calls.is_error)

    def tool_errors(self):
        if self.name.startswith(WITH_EXIT_CODES):
            return (self.calls.is_error.eq(True) | self.calls.exit_code.fillna(0).ne(0)).sum()
        return self.tool_errors_flagged() if len(self.calls) else 0

    def api_errors(self):
        return self.events.error_type.eq("api_error").sum()

    def interrupted(self):
        return len(ea.interruptions(self.log).table)

    def scored(self):
        return self.run_rows.status.ne("unknown").sum()

    def succeeded(self):
        return self.run_rows.status.eq("succeeded").sum()

    def succeeded_with_outcomes(self):
        folder = self.path.parent if "github-bench" in self.name else self.path
        outcomes = pd.read_csv(f"{folder}-outcomes.csv")
        log = self.log.with_outcomes(outcomes[outcomes.run_id.isin(self.run_rows.run_id)])
        return log.runs.to_pandas().status.eq("succeeded").sum()

    def pass_all(self):
        return ea.pass_rates(self.log).table.pass_all.round(3).tolist()

    def sample_limits(self):
        return self.run_rows["limit"].notna().sum()

    def sample_errors(self):
        return (self.run_rows.ending.ne("finished") & self.run_rows["limit"].isna()).sum()


@pytest.mark.parametrize("name", EXPECTED)
def test_every_figure(corpus, name):
    figures = Figures(corpus, name)
    for key, expected in EXPECTED[name].items():
        if key != "basis":
            assert_close(figures[key], expected, key)
