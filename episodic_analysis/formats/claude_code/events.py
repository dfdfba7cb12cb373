"""Small events and values that both of Claude Code's formats need."""

import re
from functools import lru_cache
from typing import Any

from episodic_analysis.formats.claude_code.lines import Line, Message
from episodic_analysis.formats.openai_shapes import IMAGE_CHARS
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import TOKENS, Event, Identity, narrow_event
from episodic_analysis.text.json_text import encode_labels
from episodic_analysis.text.places import project
from episodic_analysis.usage import read_usage

# Plain integers are much faster than enum members to turn into a column.
LOG, RUN = int(Identity.LOG), int(Identity.RUN)
INTERRUPTION = "[Request interrupted by user]"  # "... for tool use]" only repeats a refusal
# Messages that Claude Code writes in the user's place.
AUTOMATIC = ("[Request interrupted by user", "<task-notification>", "<teammate-message")
_HTTP_STATUS = re.compile(r"API Error\W{1,3}([45]\d\d)\b")
_Attachment = narrow_event("agent uid identity attached_chars")
_UserMessage = narrow_event("""agent uid identity text_chars automatic interrupted labels waited
    prompt""")

Totals = dict[str | None, dict[str, Any]]  # by model: token counts and cost, as `Event` fields


def line_event(name: str, line: Line, run_id: str, agent: str | None, **fields: Any) -> Event:
    """Return an event that stands for a whole line."""
    return Event(name, run_id, line.timestamp, agent=agent, uid=line.uuid, identity=LOG, **fields)


def user_message(
    source: Source, line: Line, message: Message, text: str, run_id: str, agent: str | None
) -> Event:
    """Return a message to the agent, from a person or from Claude Code."""
    event = _UserMessage("user_message", run_id, line.timestamp, agent=agent, text_chars=len(text))
    event.uid, event.identity = line.uuid, LOG
    if isinstance(message.content, list):
        images = sum(block.type == "image" for block in message.content)
        event.text_chars = len(text) + images * IMAGE_CHARS
    event.automatic = agent is not None or text.startswith(AUTOMATIC)
    if agent is None and text.startswith(INTERRUPTION):
        event.interrupted = True
    if source.text:
        event.prompt = text
    return event


def attachment(line: Line, run_id: str, agent: str | None, chars: int) -> Event:
    """Return text that entered the context. The tables add it to the agent's next request."""
    return _Attachment(
        "attachment", run_id, agent=agent, uid=line.uuid, identity=LOG, attached_chars=chars
    )


def summary(line: Line, run_id: str, agent: str | None, chars: int) -> Event:
    """Return a compaction's summary. The tables add it to the compaction before it."""
    return Event("attachment", run_id, agent=agent, uid=line.uuid, identity=LOG, text_chars=chars)


def api_error(
    line: Line, run_id: str, agent: str | None, text: str | None, status: int | None, *, final: bool
) -> Event:
    """Return a failed request. It was retried unless it is `final`."""
    if status is None and (found := _HTTP_STATUS.match(text or "")):
        status = int(found[1])
    event = line_event("error", line, run_id, agent, error_type="api_error", http_status=status)
    event.message = text
    event.level, event.ending = ("ERROR", "api_error") if final else ("WARN", None)
    return event


def retry(line: Line, run_id: str, agent: str | None, status: int | None = None) -> Event:
    """Return a retry. Its error is a string, or the API's answer inside several wrappers."""
    error, reason = line.error, None
    while isinstance(error, dict):
        if status is None and type(error.get("status")) is int:
            status = error["status"]
        texts = (error.get(key) for key in ("message", "code", "type"))
        reason = next((text for text in texts if text and isinstance(text, str)), reason)
        error = error.get("error") or error.get("cause")
    if isinstance(error, str):
        reason = error
    parts = ("Retried", f"HTTP {status}" if status else None, reason)
    return api_error(line, run_id, agent, ": ".join(filter(None, parts)), status, final=False)


def compaction(
    line: Line, run_id: str, agent: str | None, before: int | None, after: int | None
) -> Event:
    """Return a compaction. Only a total includes the request that wrote its summary."""
    event = line_event("compaction", line, run_id, agent, cost_gap="a compaction's request")
    if before is not None and after is not None:
        event.tokens_saved = max(before - after, 0)
    return event


def read_totals(model_usage: dict[str, dict[str, Any]]) -> Totals:
    """Read a `modelUsage` object."""
    totals: Totals = {}
    for model, usage in model_usage.items():
        fields = read_usage(usage, cache_in_input=False, reasoning_in_output=True)
        if usage.get("costBasis") == "unknown":  # Claude Code guessed the price
            fields.pop("cost_usd", None)
        totals[model] = {name: fields[name] for name in (*TOKENS, "cost_usd") if name in fields}
    return totals


def text_of(source: Source, message: Message, kind: str = "text") -> str:
    """Join a message's `text` blocks, or its `thinking` blocks."""
    if not isinstance(message.content, list):
        return (message.content or "") if kind == "text" else ""
    parts = (getattr(block, kind) for block in message.content if block.type == kind)
    texts = (source.decode(part, object) for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))


@lru_cache(maxsize=1024)
def labels(cwd: str | None, git_branch: str | None, version: str | None) -> str | None:
    """Encode the labels of a run."""
    return encode_labels(cwd=cwd, git_branch=git_branch, version=version, project=project(cwd))
