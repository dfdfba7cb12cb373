"""Claude Code's transcripts: one file for each conversation, and one for each subagent."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, field

from episodic_analysis.formats.claude_code import events
from episodic_analysis.formats.claude_code.lines import AnyReport, Line, Message
from episodic_analysis.readers.records import Reader, Source
from episodic_analysis.schema import Event

_CLOSING = ("end_turn", "stop_sequence", "refusal")
# What a person did at the terminal without asking the agent anything.
_LOCAL = ("<command-name>", "<local-command-", "<bash-", "Caveat: The messages below")
# Messages that nobody sat thinking about.
_UNPROMPTED = ("[Request interrupted by user", "<task-notification>", "<teammate-message")
# Lines that can open a file, or be all of it, and a key that each has.
_BOOKKEEPING = {
    "summary": "leafUuid",
    "file-history-snapshot": "messageId",
    "queue-operation": "operation",
    "permission-mode": "permissionMode",
    "last-prompt": "sessionId",
    "ai-title": "aiTitle",
    "custom-title": "customTitle",
    "agent-name": "agentName",
    "pr-link": "prUrl",
}


class _Compaction(Struct, gc=False, rename="camel"):
    trigger: str | None = None
    pre_tokens: int | None = None
    post_tokens: int | None = None


class _Attachment(Struct, gc=False):
    type: str | None = None
    prompt: Raw = Raw(b"null")


class _Progress(Struct, gc=False, rename="camel"):
    agent_id: str | None = None
    message: "_Line | str | None" = None


class _Line(Line, gc=False, rename="camel"):
    session_id: str | None = None
    request_id: str | None = None
    tool_use_result: AnyReport = None
    api_error_status: int | None = None
    is_api_error_message: bool | None = None
    parent_uuid: str | None = ""
    is_sidechain: bool | None = None
    agent_id: str | None = None
    git_branch: str | None = None
    version: str | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    source_call: str | None = field(default=None, name="sourceToolUseID")
    parent_call: str | None = field(default=None, name="parentToolUseID")
    compact_metadata: _Compaction | None = None
    attachment: _Attachment | None = None
    data: _Progress | list[Raw] | str | None = None


def recognises(record: dict[str, Any]) -> bool:
    """Whether a record is a line of a transcript."""
    kind = record.get("type")
    if not isinstance(kind, str):
        return False
    if kind in _BOOKKEEPING:
        return _BOOKKEEPING[kind] in record
    spoken = kind in ("user", "assistant") and isinstance(record.get("message"), dict)
    return "sessionId" in record and (spoken or "parentUuid" in record)


def read(source: Source) -> Iterator[Event]:
    """Yield each line's events. The lines of one response share a uid, and are merged later."""
    file_run, file_agent = _named_by(source.path)
    for line in source.records(_Line):
        run_id = line.session_id or file_run
        agent = file_agent
        if line.is_sidechain or agent:
            agent = line.agent_id or agent or "sidechain"
        if line.type == "progress":
            if not isinstance(line.data, _Progress) or not isinstance(line.data.message, _Line):
                continue
            agent = line.data.agent_id or line.parent_call or "sidechain"
            line.data.message.timestamp = line.data.message.timestamp or line.timestamp
            line = line.data.message
        message = line.message
        if not isinstance(message, Message):
            if event := _notice(source, line, run_id, agent):
                yield event
        elif line.type == "assistant":
            found = events.assistant_events(source, line, message, run_id, agent)
            if found and found[0].event == "llm_call":
                found[0].labels = events.labels(line.cwd, line.git_branch, line.version)
                if message.stop_reason != "tool_use" and _closes(message):
                    found[0].ending = "finished"
                if agent and line.parent_uuid is None:  # a warm-up whose prompt was not logged
                    found[0].waited = True
            yield from found
        elif line.type == "user":
            found = events.tool_responses(source, line, message, run_id, agent)
            yield from found or _prompt(source, line, message, run_id, agent)


def _named_by(path: Path) -> tuple[str, str | None]:
    """The run and the subagent that a file's place implies."""
    name = path.name.partition(".")[0]
    if not name.startswith("agent-"):
        return name, None
    folder = next((p.parent.name for p in path.parents if p.name == "subagents"), name)
    return folder, name.removeprefix("agent-")


def _closes(message: Message) -> bool:
    if message.stop_reason:
        return message.stop_reason in _CLOSING
    # Older versions log no reason. If the response goes on to call a tool, that call comes last.
    blocks = message.content
    return bool(blocks) and (not isinstance(blocks, list) or blocks[-1].type == "text")


def _prompt(
    source: Source, line: _Line, message: Message, run_id: str, agent: str | None
) -> Iterator[Event]:
    # Of the program's own lines, only a skill's or a slash command's text sets the agent to work.
    expansion = line.source_call or isinstance(message.content, list)
    if line.is_compact_summary or (line.is_meta and not expansion):
        return
    text = events.text_of(source, message)
    if text.startswith(_LOCAL):
        return
    event = events.line_event("user_message", line, run_id, agent)
    event.labels = events.labels(line.cwd, line.git_branch, line.version)
    if agent:
        event.waited = text == "Warmup"  # sent when a person opens or resumes the conversation
    else:
        event.waited = not line.source_call and not text.startswith(_UNPROMPTED)
    if source.text:
        event.prompt = text
    yield event


def _notice(source: Source, line: _Line, run_id: str, agent: str | None) -> Event | None:
    if line.subtype == "api_error":
        return events.retry(line, run_id, agent)
    if line.subtype == "compact_boundary":
        sizes = line.compact_metadata or _Compaction()
        saved = events.tokens_saved(sizes.pre_tokens, sizes.post_tokens)
        waited = sizes.trigger == "manual"
        return events.line_event(
            "compaction", line, run_id, agent, tokens_saved=saved, waited=waited
        )
    if line.attachment and line.attachment.type == "queued_command":  # typed while the agent worked
        prompt = source.decode(line.attachment.prompt, object) if source.text else None
        return events.line_event("user_message", line, run_id, agent, prompt=prompt)
    return None


READER = Reader("claude-code", recognises, read, resumable=True)
