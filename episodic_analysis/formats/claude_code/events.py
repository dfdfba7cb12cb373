"""Events from the lines that Claude Code's transcripts and its stream-json have in common.

Both formats give an event the same uid, so a run that was logged in both counts once.
"""

import re
from functools import lru_cache
from typing import Any

import msgspec

from episodic_analysis.formats.claude_code.lines import Block, Line, Message, Report, Usage
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event, Identity
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.text.commands import describe

_LOG, _RUN = int(Identity.LOG), int(Identity.RUN)
_NO_USAGE = Usage()
_REFUSALS = ("The user doesn't want to ", "[Request interrupted by user", "User rejected ")
# These three are matched against a result's JSON, which is then never decoded.
_ANSWERS = (b'"User has answered your question', b'"User has approved ', b'"Your questions have')
_SPILLED = b'"<persisted-output>'
_CUT = re.compile(rb"\\n\.\.\. \[\d+ (?:characters|lines) truncated\] \.\.\.")
_STATUS = re.compile(r"API Error\W{1,3}([45]\d\d)\b")


def assistant_events(
    source: Source, line: Line, message: Message, run_id: str, agent: str | None
) -> list[Event]:
    """One line of a response: the model call first, then the tools that it calls."""
    if message.model == "<synthetic>" or line.is_api_error_message:
        return _written_by_the_program(source, line, message, run_id, agent)
    ts, usage, uid = line.timestamp, message.usage or _NO_USAGE, message.id or line.uuid
    # A gateway logs no request id, and its message ids can recur between conversations.
    identity = _LOG if line.request_id else _RUN
    call = _model_call(usage, message.model, run_id, ts, agent, uid, identity)
    call.output_is_lower_bound = message.stop_reason is None
    events = [call]
    for number, part in enumerate(usage.iterations or ()):
        if part.type == "advisor_message":  # the other iterations are in the response's counts
            part_uid = uid and f"{uid}:{number}"
            events.append(_model_call(part, part.model, run_id, ts, "advisor", part_uid, identity))
    for block in message.content if isinstance(message.content, list) else ():
        if block.type == "tool_use":
            event = Event("tool_call", run_id, ts, agent=agent, tool=block.name, untimed=not ts)
            event.command, event.piped = describe(block.name or "", block.input)
            event.args_hash = args_hash(block.input)
            _identify(event, block.id, uid, identity)
            if source.text:
                event.args = block.input
            events.append(event)
    if source.text:
        call.reply = text_of(source, message) or None
        call.reasoning = text_of(source, message, "thinking") or None
    return events


def tool_responses(
    source: Source, line: Line, message: Message, run_id: str, agent: str | None
) -> list[Event]:
    """The results on a user line."""
    blocks = message.content if isinstance(message.content, list) else ()
    events = [_response(source, b, line, run_id, agent) for b in blocks if b.type == "tool_result"]
    report = line.tool_use_result
    if isinstance(report, Report) and len(events) == 1:
        if type(report.duration_ms) in (int, float):
            events[0].duration_ms = report.duration_ms
        elif type(report.duration_seconds) in (int, float):
            events[0].duration_ms = report.duration_seconds * 1000
        if report.persisted_output_path:
            events[0].truncated = True
    return events


def line_event(name: str, line: Line, run_id: str, agent: str | None, **fields: Any) -> Event:
    """An event that stands for a whole line."""
    return Event(name, run_id, line.timestamp, agent=agent, uid=line.uuid, identity=_LOG, **fields)


def api_error(
    line: Line, run_id: str, agent: str | None, text: str | None, status: int | None, *, final: bool
) -> Event:
    """A failed request, which was either retried or the end."""
    if status is None and (found := _STATUS.match(text or "")):
        status = int(found[1])
    event = line_event("error", line, run_id, agent, error_type="api_error", http_status=status)
    event.message = text
    event.level, event.ending = ("ERROR", "api_error") if final else ("WARN", None)
    return event


def retry(line: Line, run_id: str, agent: str | None, status: int | None = None) -> Event:
    """A retry, whose error is a word, or the API's answer in several wrappers."""
    error, words = line.error, None
    while isinstance(error, dict):
        if status is None and type(error.get("status")) is int:
            status = error["status"]
        said = (error.get(key) for key in ("message", "code", "type"))
        words = next((text for text in said if text and isinstance(text, str)), words)
        error = error.get("error") or error.get("cause")
    words = error if isinstance(error, str) else words
    parts = ("Retried", f"HTTP {status}" if status else None, words)
    return api_error(line, run_id, agent, ": ".join(filter(None, parts)), status, final=False)


def tokens_saved(before: int | None, after: int | None) -> int | None:
    """What a compaction freed. The size after it is often not logged."""
    return None if before is None or after is None else max(before - after, 0)


def text_of(source: Source, message: Message, kind: str = "text") -> str:
    """A message's `text` or `thinking` blocks, joined."""
    if not isinstance(message.content, list):
        return (message.content or "") if kind == "text" else ""
    parts = (getattr(block, kind) for block in message.content if block.type == kind)
    texts = (source.decode(part, object) for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))


@lru_cache(maxsize=1024)
def labels(cwd: str | None, git_branch: str | None, version: str | None) -> str | None:
    """Encode the labels of a run."""
    named = {"cwd": cwd, "git_branch": git_branch, "version": version}
    known = {name: value for name, value in named.items() if value}
    return msgspec.json.encode(known).decode() if known else None


def _model_call(
    usage: Usage,
    model: str | None,
    run_id: str,
    ts: str | None,
    agent: str | None,
    uid: str | None,
    identity: int,
) -> Event:
    call = Event("llm_call", run_id, ts)
    call.agent, call.model, call.uid, call.identity = agent, model, uid, identity
    call.input_tokens, call.output_tokens = usage.input_tokens, usage.output_tokens
    call.cache_read_tokens = usage.cache_read_input_tokens
    call.cache_write_tokens = usage.cache_creation_input_tokens
    if writes := usage.cache_creation:
        hour = call.cache_write_1h_tokens = writes.ephemeral_1h_input_tokens
        if not call.cache_write_tokens:
            call.cache_write_tokens = (writes.ephemeral_5m_input_tokens or 0) + (hour or 0)
    if usage.speed == "fast":
        call.fast = True
    if usage.server_tool_use:
        call.web_searches = usage.server_tool_use.web_search_requests
    return call


def _written_by_the_program(
    source: Source, line: Line, message: Message, run_id: str, agent: str | None
) -> list[Event]:
    text = text_of(source, message)
    if line.is_api_error_message or line.error or text.startswith("API Error"):
        return [api_error(line, run_id, agent, text or None, line.api_error_status, final=True)]
    return []


def _response(source: Source, block: Block, line: Line, run_id: str, agent: str | None) -> Event:
    event = Event("tool_response", run_id, line.timestamp)
    event.agent, event.untimed = agent, not line.timestamp
    event.is_error, event.refused = bool(block.is_error), False
    _identify(event, block.tool_use_id, line.uuid, _LOG)
    raw = bytes(block.content)
    event.truncated = raw.startswith(_SPILLED) or (
        b" truncated] " in raw and bool(_CUT.search(raw))
    )
    if raw.startswith(_ANSWERS):
        event.waited = True
    if source.text:
        event.result = source.decode(raw, object)
    if block.is_error:
        content = event.result if source.text else source.decode(raw, object)
        parts = content if isinstance(content, list) else [content]
        texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
        event.message = "\n".join(text for text in texts if isinstance(text, str)) or None
        if event.message and event.message.startswith(_REFUSALS):
            # The rest of a refusal is the person's own words, which must stay out of the cache.
            event.refused, event.waited, event.message = True, True, "The user declined the call."
    return event


def _identify(event: Event, call_id: str | None, holder: str | None, identity: int) -> None:
    """A random call id is unique anywhere; a gateway's `call_0` only within what holds it."""
    event.call_id = call_id
    if call_id and len(call_id) >= 20 and call_id[-16:].isalnum():
        event.uid, event.identity = call_id, _LOG
    elif call_id and holder:
        event.uid, event.identity = f"{holder}:{call_id}", identity
