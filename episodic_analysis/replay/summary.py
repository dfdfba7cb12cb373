"""What a replay holds and what it lacks, for display."""

from collections.abc import Sequence

import pandas as pd

from episodic_analysis.display import markup
from episodic_analysis.display.grid import table_html
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, listing, plural
from episodic_analysis.replay.calls import MAIN, Call, Line, unwrapped_tools
from episodic_analysis.replay.differences import brief
from episodic_analysis.replay.messages import has_first_prompt
from episodic_analysis.replay.saved import Header
from episodic_analysis.text.masking import MASK

_WHAT_TO_LOG = (
    "To replay a run, log `args` and `result` on each tool call, and `reply` on each model request."
    ' ea.Recorder keeps them for every failure, and for every run at level="DEBUG".'
)


def summary(run_id: str, calls: Sequence[Call], header: Header, main: list[Line]) -> Report:
    """The table lists the tool calls that can't be replayed or, if all can, every one."""
    delegated = set(header.delegated)
    played = [call for call in calls if call.agent not in delegated and not call.nested]
    tools = [call for call in played if call.tool is not None]
    replies = [call for call in played if call.tool is None]
    gaps = [call for call in tools if call.gap]
    missing_replies = [call for call in replies if call.gap]
    unwrapped = sorted(unwrapped_tools(tools))
    held = f"{plural(len(tools), 'tool call')} and {_replies(len(replies))}"
    if gaps and len(gaps) == len(tools) and not any(c.restorable or c.partial for c in gaps):
        headline = f"An outline of {plural(len(tools), 'tool call')}: none can be replayed."
    elif gaps:
        headline = f"{held}. {count(len(gaps))} of the calls can't be replayed."
    elif missing_replies:
        headline = f"{held}. Every tool call can be replayed, but not every reply."
    elif unwrapped:
        headline = f"{held}. Some tools were not wrapped, so a player can't stand in for them."
    elif played:
        headline = f"{held}. All can be replayed."
    else:
        headline = "It holds no tool call or model request, so there is nothing to replay."

    notes = [f"Live from step {header.cut}." if header.cut else "Nothing runs live."]
    for gap in dict.fromkeys(call.gap for call in missing_replies):
        notes.append(f"The model at {_steps([c for c in missing_replies if c.gap == gap])}: {gap}.")
    if any(call.partial for call in gaps):
        notes.append("To use truncated results as they were logged, pass allow_truncated=True.")
    if any(not call.restorable and not call.partial for call in gaps):
        notes.append(_WHAT_TO_LOG)
    if unchecked := [call for call in tools if not call.gap and call.args is None]:
        notes.append(f"No arguments were logged at {_steps(unchecked)}, so any will match.")
    if masked := [call for call in played if call.is_masked]:
        notes.append(f"What is returned at {_steps(masked)} has {MASK} in place of a secret.")
        if header.cut:
            headline += f" The agent gets {MASK} for a secret, and can't pass that to a live tool."
    if unwrapped:
        notes.append(
            f"Not wrapped when recorded: {listing(unwrapped)}. A player stops at a reply that asks"
            " for such a tool, unless you name it in safe=."
        )
    if header.absent_parent:
        notes.append(
            f"This run continues run {header.absent_parent}, whose log was not loaded, so"
            " messages() lacks that part."
        )
    if subagent_calls := [call for call in calls if call.agent in delegated and call.tool]:
        lacking = [call for call in subagent_calls if call.gap]
        lacks = f" They can't be replayed at {_steps(lacking)}." if lacking else ""
        notes.append(
            f"{plural(len({call.agent for call in subagent_calls}), 'subagent')} made"
            f" {plural(len(subagent_calls), 'more tool call')}, inside those."
            f" Play one with player(agent={subagent_calls[0].agent!r}).{lacks}"
        )
    if played and not gaps and not has_first_prompt(main):
        notes.append("What the user asked is not in the log, so messages() lacks it.")
    if header.pending:
        notes.append(
            f"The cut splits a turn: {plural(len(header.pending), 'call')} of it will run live."
        )

    extent = f"up to {header.cut_at}" if header.cut else "whole"
    table = pd.DataFrame([_row(call) for call in gaps or tools])
    return Report(f"Replay of run {run_id}, {extent}", table, headline, notes)


def as_html(report: Report) -> str:
    table = table_html(report.table) if len(report.table) else ""
    lead = markup.lead(report.title, report.headline)
    return markup.output(lead, table, markup.notes(list(report.notes)))


def _row(call: Call) -> dict[str, object]:
    outcome = brief(call.result)
    if call.is_error:
        outcome = f"raises {call.line.get('message') or outcome}"
    return {
        "step": call.step,
        "agent": None if call.agent == MAIN else call.agent,
        "phase": call.phase,
        "turn": call.turn,
        "tool": call.tool,
        "arguments": None if call.args is None else brief(call.args),
        "result": None if call.gap else outcome,
        "why_not": call.gap,
    }


def _replies(number: int) -> str:
    return plural(number, "model reply", "model replies")


def _steps(calls: list[Call]) -> str:
    noun = "steps" if len(calls) > 1 else "step"
    return f"{noun} {listing(call.step for call in calls)}"
