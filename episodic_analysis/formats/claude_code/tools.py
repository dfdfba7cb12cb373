"""Events for tool calls and their results."""

import re
from typing import Any

import stringzilla

from episodic_analysis.formats.claude_code.events import LOG
from episodic_analysis.formats.claude_code.lines import Block, Line, Message, ToolReport
from episodic_analysis.formats.claude_code.outcomes import describe_error
from episodic_analysis.formats.openai_shapes import image_chars, text_of
from episodic_analysis.formats.tool_events import LOCAL_TOOL_MS
from episodic_analysis.readers.records import Source
from episodic_analysis.recording.tools.results import reports_error
from episodic_analysis.schema import Event, narrow_event
from episodic_analysis.text.arguments import hash_and_size
from episodic_analysis.text.commands import describe
from episodic_analysis.text.places import target

UNNAMED_SUBAGENT = "sidechain"
_SHELLS = ("Bash", "PowerShell")
_DEFAULT_SHELL_TIMEOUT_MS = 120_000
# The longest that each tool works. A longer gap was a wait, usually for permission.
_LIMITS_MS = {
    tool: limit
    for limit, tools in {
        0: "AskUserQuestion EnterPlanMode ExitPlanMode Sleep",
        LOCAL_TOOL_MS: """Read Write Edit MultiEdit NotebookEdit LS TodoWrite TaskCreate TaskUpdate
            TaskGet TaskList CronCreate CronDelete CronList ScheduleWakeup""",
        60_000: "Glob Grep",
        120_000: "WebFetch WebSearch",
    }.items()
    for tool in tools.split()
}
# These are matched against a result's JSON, so that it need not be decoded.
_ANSWERS = (b'"User has answered your question', b'"User has approved ', b'"Your questions have')
_NO_MATCH = (b'"No files found"', b'"No matches found"', b'"No matches found\\n\\nFound 0 ')
_EMPTY = (b'""', b"null", b"[]", b'"[]"', b'"{}"', b'"(Bash completed with no output)"')
_MAY_REPORT_ERROR = (b'"{', b"[{", b'"Error', b'"error', b'"ERROR', b'"Traceback')
_MAX_ERROR_REPORT = 4_000
_SAVED_TO_FILE = b'"<persisted-output>'
_TRUNCATED = re.compile(rb"\\n\.\.\. \[\d+ (?:characters|lines) truncated\] \.\.\.")
_Call = narrow_event("""agent tool untimed command piped args_hash limit_ms target started_type
    call_id uid identity args""")
_Result = narrow_event("""agent untimed is_error refused call_id uid identity truncated text_chars
    empty waited outcome reports_error duration_ms exit_code started_agent result""")


def tool_call(source: Source, block: Block, request: Event) -> tuple[Event, int]:
    """Read a `tool_use` block of the model call `request`, and measure its arguments."""
    tool, args = block.name or "", block.input
    event = _Call("tool_call", request.run_id, request.ts)
    event.agent, event.tool, event.untimed = request.agent, block.name, not request.ts
    event.command, event.piped = describe(tool, args)
    event.args_hash, size = hash_and_size(args)
    if tool in _SHELLS:
        event.limit_ms = _shell_timeout_ms(args) + LOCAL_TOOL_MS
    else:
        event.limit_ms, event.target = _LIMITS_MS.get(tool), target(tool, args)
    if tool in ("Agent", "Task") and isinstance(args, dict):
        event.started_type = str(args.get("subagent_type") or "general-purpose")
    _set_ids(event, block.id, request.uid, request.identity)
    if source.text:
        event.args = args
    return event, 0 if args is None else size


def tool_responses(
    source: Source, line: Line, message: Message, run_id: str, agent: str | None
) -> list[Event]:
    """Read the results on a user line."""
    events = []
    for block in message.content if isinstance(message.content, list) else ():
        if block.type == "tool_result":
            events.append(_response(source, block, line, run_id, agent))
    if isinstance(line.tool_use_result, ToolReport) and len(events) == 1:
        _add_report(events[0], line.tool_use_result)
    return events


def _shell_timeout_ms(args: Any) -> float:
    timeout = args.get("timeout") if isinstance(args, dict) else None
    if isinstance(timeout, str) and timeout.isdecimal():
        timeout = float(timeout)
    if isinstance(timeout, int | float) and 0 < timeout < 1e12:
        return timeout
    return _DEFAULT_SHELL_TIMEOUT_MS


def _response(source: Source, block: Block, line: Line, run_id: str, agent: str | None) -> Event:
    event = (Event if block.is_error else _Result)("tool_response", run_id, line.timestamp)
    event.agent, event.untimed = agent, not line.timestamp
    event.is_error, event.refused = bool(block.is_error), False
    _set_ids(event, block.tool_use_id, line.uuid, LOG)
    raw = bytes(block.content)
    event.truncated = raw.startswith(_SAVED_TO_FILE) or (
        stringzilla.contains(raw, b" truncated] ") and bool(_TRUNCATED.search(raw))
    )
    event.text_chars, event.empty = _result_chars(source, raw), raw in _EMPTY
    if source.text:
        event.result = source.decode(raw, object)
    if block.is_error:
        content = event.result if source.text else source.decode(raw, object)
        status = line.call_status(block.tool_use_id)
        describe_error(event, text_of(content), status, line.version)
    elif raw.startswith(_ANSWERS):
        event.waited = True
    elif raw.startswith(_NO_MATCH):
        event.outcome = "no_match"
    elif len(raw) < _MAX_ERROR_REPORT and raw.startswith(_MAY_REPORT_ERROR):
        event.reports_error = reports_error(source.decode(raw, object))
    return event


def _result_chars(source: Source, raw: bytes) -> int:
    """Return the size of a result. A string is measured as it is logged, with its escapes."""
    if raw.startswith(b'"'):
        return len(raw) - 2
    content = source.decode(raw, object)
    return len(text_of(content)) + image_chars(content)


def _add_report(event: Event, report: ToolReport) -> None:
    if type(report.duration_ms) in (int, float):
        event.duration_ms = report.duration_ms
    elif type(report.duration_seconds) in (int, float):
        event.duration_ms = report.duration_seconds * 1000
    if report.persisted_output_path:
        event.truncated = True
    if report.return_code_interpretation:  # status 1, from a command for which that is no error
        event.exit_code = 1
        if report.return_code_interpretation == "No matches found":
            event.outcome = "no_match"
    elif report.interrupted is False and not report.background_task_id and not event.is_error:
        event.exit_code = 0
    if isinstance(report.agent_id, str):
        event.started_agent = report.agent_id
    elif report.total_tool_use_count is not None:
        event.started_agent = UNNAMED_SUBAGENT


def _set_ids(event: Event, call_id: str | None, scope: str | None, identity: int | None) -> None:
    """A random call id is unique anywhere. A gateway's `call_0` is unique only within `scope`."""
    event.call_id = call_id
    if call_id and len(call_id) >= 20 and call_id[-16:].isalnum():
        event.uid, event.identity = call_id, LOG
    elif call_id and scope:
        event.uid, event.identity = f"{scope}:{call_id}", identity
