"""Claude Code's transcripts: one file for each conversation, and one for each subagent."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Raw, Struct, field

from episodic_analysis.formats.claude_code import events
from episodic_analysis.formats.claude_code.advice import ADVICE
from episodic_analysis.formats.claude_code.lines import (
    NULL,
    AnyToolReport,
    Block,
    CallStatus,
    Line,
    Message,
    Permission,
)
from episodic_analysis.formats.claude_code.responses import response_events
from episodic_analysis.formats.claude_code.tools import UNNAMED_SUBAGENT, tool_responses
from episodic_analysis.readers.records import Find, Reader, Source
from episodic_analysis.schema import Event

_FINAL_STOP_REASONS = ("end_turn", "stop_sequence", "refusal")
_SUMMARIES_TRIED = 3  # each costs a scan of the file
# What a person did at the terminal without asking the agent anything.
_LOCAL_COMMANDS = ("<command-name>", "<local-command-", "<bash-", "Caveat: The messages below")
# Attachments that are for the person, or for Claude Code itself. The model is not sent them.
_UNSENT_ATTACHMENTS = (
    "command_permissions",
    "hook_success",
    "hook_system_message",
    "hook_non_blocking_error",
    "model_call",
)
# Lines that can start a file, or be all of it, and a key that each has.
_METADATA_LINES = {
    "summary": "leafUuid",
    "file-history-snapshot": "messageId",
    "queue-operation": "operation",
    "permission-mode": "permissionMode",
    "last-prompt": "sessionId",
    "ai-title": "aiTitle",
    "custom-title": "customTitle",
    "agent-name": "agentName",
    "pr-link": "prUrl",
    "mode": "sessionId",
    "tools-used": "sessionId",
    "api-request-route": "sessionId",
    "cost-state": "modelUsage",
}


class _Compaction(Struct, gc=False, rename="camel"):
    trigger: str | None = None
    pre_tokens: int | None = None
    post_tokens: int | None = None


class _Attachment(Struct, gc=False, rename="camel"):
    type: str | None = None
    prompt: list[Block] | str | None = None
    system_prompt: Raw = NULL


class _Progress(Struct, gc=False, rename="camel"):
    agent_id: str | None = None
    message: "_Line | str | None" = None


class _SubagentMetadata(Struct, rename="camel"):
    agent_type: str | None = None


class _Line(Line, gc=False, rename="camel"):
    session_id: str | None = None
    request_id: str | None = None
    tool_use_result: AnyToolReport = None
    api_error_status: int | None = None
    is_api_error_message: bool | None = None
    parent_uuid: str | None = ""
    is_sidechain: bool | None = None
    agent_id: str | None = None
    attribution_agent: str | None = None
    request_session_id: str | None = None
    git_branch: str | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    scheduled_task_id: str | None = None
    source_call: str | None = field(default=None, name="sourceToolUseID")
    parent_call: str | None = field(default=None, name="parentToolUseID")
    tool_denial_kind: str | None = None
    tool_call_ended: str | None = None
    permission_decision: Permission | None = None
    compact_metadata: _Compaction | None = None
    attachment: Raw = NULL
    rendered: Raw = NULL
    data: _Progress | list[Raw] | str | None = None
    model_usage: dict[str, dict[str, Any]] | None = None
    has_unknown_model_cost: bool | None = None
    start_time: Any = None

    def call_status(self, call_id: str | None) -> CallStatus:
        return CallStatus(
            call_id, self.tool_denial_kind, self.tool_call_ended, self.permission_decision
        )


def recognises(record: dict[str, Any]) -> bool:
    """Return whether a record is a line of a transcript."""
    kind = record.get("type")
    if not isinstance(kind, str):
        return False
    if kind in _METADATA_LINES:
        return _METADATA_LINES[kind] in record
    is_message = kind in ("user", "assistant") and isinstance(record.get("message"), dict)
    return "sessionId" in record and (is_message or "parentUuid" in record)


def read(source: Source) -> Iterator[Event]:
    """Yield each line's events. The lines of one response share a uid, and are merged later."""
    file_run, file_agent = _ids_from_path(source.path)
    file_agent_type = _agent_type_beside(source.path) if file_agent else None
    for line in source.records(_Line):
        run_id = line.session_id or file_run
        agent = file_agent
        if line.is_sidechain or agent:
            agent = line.agent_id or agent or UNNAMED_SUBAGENT
        if line.type == "progress":
            if not isinstance(line.data, _Progress) or not isinstance(line.data.message, _Line):
                continue
            agent = line.data.agent_id or line.parent_call or UNNAMED_SUBAGENT
            line.data.message.timestamp = line.data.message.timestamp or line.timestamp
            line = line.data.message
        message = line.message
        if line.type == "cost-state":
            yield from _running_totals(line, run_id)
        elif not isinstance(message, Message):
            if event := _system_event(source, line, run_id, agent):
                yield event
        elif line.type == "assistant":
            found = response_events(source, line, message, run_id, agent)
            if found and found[0].event == "llm_call":
                _describe_request(found[0], line, message, file_agent_type)
            yield from found
        elif line.type == "user":
            found = tool_responses(source, line, message, run_id, agent)
            yield from found or [_user_event(source, line, message, run_id, agent)]


def _ids_from_path(path: Path) -> tuple[str, str | None]:
    """Return the run and the subagent that a file's path implies."""
    name = path.name.partition(".")[0]
    if not name.startswith("agent-"):
        return name, None
    runs = [above for above, folder in pairwise(path.parts) if folder == "subagents"]
    return runs[-1] if runs else name, name.removeprefix("agent-")


def _agent_type_beside(path: Path) -> str | None:
    metadata = str(path).removesuffix(path.name) + path.name.partition(".")[0] + ".meta.json"
    try:
        with open(metadata, "rb", buffering=0) as file:  # noqa: PTH123 (a `Path` is slow to make)
            return msgspec.json.decode(file.read(), type=_SubagentMetadata).agent_type
    except (OSError, ValueError, RecursionError):
        return None


def _describe_request(call: Event, line: _Line, message: Message, agent_type: str | None) -> None:
    call.labels = events.labels(line.cwd, line.git_branch, line.version)
    call.cwd, call.git_branch = line.cwd or None, line.git_branch or None
    if message.stop_reason != "tool_use" and _is_final(message):
        call.ending = "finished"
    if line.request_session_id and line.request_session_id != call.run_id:
        call.copied = True
    if call.agent:
        call.agent_type = agent_type or line.attribution_agent
        if line.parent_uuid is None:  # a warm-up whose prompt was not logged
            call.waited = True


def _is_final(message: Message) -> bool:
    if message.stop_reason:
        return message.stop_reason in _FINAL_STOP_REASONS
    # Older versions log no reason. If the response goes on to call a tool, that call comes last.
    blocks = message.content
    return bool(blocks) and (not isinstance(blocks, list) or blocks[-1].type == "text")


def _user_event(
    source: Source, line: _Line, message: Message, run_id: str, agent: str | None
) -> Event:
    text = events.text_of(source, message)
    if line.is_compact_summary:
        return events.summary(line, run_id, agent, len(text))
    # Claude Code's own lines are prompts only for a skill, a slash command or a scheduled task.
    is_prompt = line.source_call or line.scheduled_task_id or isinstance(message.content, list)
    if (line.is_meta and not is_prompt) or text.startswith(_LOCAL_COMMANDS):
        return events.attachment(line, run_id, agent, len(text))
    event = events.user_message(source, line, message, text, run_id, agent)
    event.labels = events.labels(line.cwd, line.git_branch, line.version)
    if agent:
        event.waited = text == "Warmup"  # sent when a person opens or resumes the conversation
    else:
        event.waited = not line.source_call and not event.automatic
    if line.is_meta or line.source_call:
        event.automatic = True
    return event


def _system_event(source: Source, line: _Line, run_id: str, agent: str | None) -> Event | None:
    if line.type == "attachment" and line.attachment is not NULL:
        return _attachment_event(source, line, run_id, agent)
    if line.subtype == "api_error":
        return events.retry(line, run_id, agent)
    if line.subtype == "scheduled_task_fire":
        return events.line_event("run_start", line, run_id, agent, waited=True)
    if line.subtype == "compact_boundary":
        metadata = line.compact_metadata or _Compaction()
        event = events.compaction(line, run_id, agent, metadata.pre_tokens, metadata.post_tokens)
        event.waited = metadata.trigger == "manual"
        return event
    return None


def _attachment_event(source: Source, line: _Line, run_id: str, agent: str | None) -> Event | None:
    attachment = source.decode(line.attachment, _Attachment)
    if attachment is None or (attachment.type in _UNSENT_ATTACHMENTS and line.rendered is NULL):
        return None
    if attachment.type == "queued_command":  # typed while the agent worked
        message = Message(content=attachment.prompt)
        text = events.text_of(source, message)
        return events.user_message(source, line, message, text, run_id, agent)
    if attachment.type == "prompt_snapshot":
        # With a time, this event could take over the wait that ends at the next prompt.
        event = Event("run_start", run_id, agent=agent)
        event.uid = f"system:{agent}:{crc32(attachment.system_prompt)}"  # it is logged repeatedly
        if source.text:
            parts = source.decode(attachment.system_prompt, object)
            event.prompt = "\n\n".join(map(str, parts)) if isinstance(parts, list) else parts
        return event
    # New versions log the text that they sent. In older ones, the data has about its size.
    sent = line.attachment if line.rendered is NULL else line.rendered
    return events.attachment(line, run_id, agent, len(sent))


def _running_totals(line: _Line, run_id: str) -> Iterator[Event]:
    """Yield the session's totals so far. They include requests that no line shows."""
    for model, total in events.read_totals(line.model_usage or {}).items():
        event = Event("usage_total", run_id, model=model, counter=str(line.start_time), **total)
        event.uid = f"{event.counter}:{model}:{event.input_tokens}:{event.output_tokens}"
        if line.has_unknown_model_cost:  # Claude Code guessed a price
            event.cost_usd = None
        yield event


def _titles(find: Find) -> Iterator[tuple[str | None, Any]]:
    """The name that a person gave, else the model's, else an old version's summary."""
    lines = list(find(b'-title"'))
    for key in ("aiTitle", "customTitle"):
        yield from ((str(line.get("sessionId")), line.get(key)) for line in lines)
    if lines:
        return
    # A file also holds summaries of other conversations. A summary names its last message.
    summaries = {
        str(line["leafUuid"]): line.get("summary")
        for line in find(b'"leafUuid"')
        if line.get("type") == "summary" and "leafUuid" in line
    }
    for leaf in list(summaries)[-_SUMMARIES_TRIED:]:
        if any(line.get("uuid") == leaf for line in find(leaf.encode(errors="replace"))):
            yield None, summaries[leaf]


READER = Reader("claude-code", recognises, read, titles=_titles, resumable=True, advice=ADVICE)
