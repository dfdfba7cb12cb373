"""The event: every field, its type and the names that logs give it, declared once."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any, Literal, cast, get_args, get_type_hints

import msgspec

Kind = Literal["name", "time", "count", "amount", "flag", "message", "text", "json", "internal"]

TOOL = ("tool_call", "tool_response")
TOTAL = ("phase_end", "completion", "usage_total")
MODEL = ("llm_call", *TOTAL)
FLAG = ("policy_flag", "policy_flags_snapshot", "policy_flags_reset")
EVENTS = (
    "run_start",
    "phase_start",
    "user_message",
    "llm_call",
    *TOOL,
    *TOTAL,
    *FLAG,
    "cost_ceiling",
    "compaction",
    "error",
    "planning",
    "evaluation",
)
TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
OUTCOMES = ("ok", "failed", "refused", "cancelled", "no_match", "paused")


@dataclass(frozen=True)
class Field:
    """How a field is written in an episodic log.

    A `text` field is private: it is never cached, and is read from the log on demand.
    A `message` is cached, masked and cut short. An `internal` field is set by readers alone.
    """

    kind: Kind
    about: str
    aliases: str = ""
    on: tuple[str, ...] = ()  # the events that have it; empty for all


class Identity(IntEnum):
    """Where two events with one `uid` are the same event."""

    FILES = 0  # in different files of one run: within one file, equal lines are two events
    RUN = 1  # anywhere in one run
    LOG = 2  # in any run: copied history, which belongs to the earliest


Name = str | None
Count = int | None
Amount = float | None
Flag = bool | None


# fmt: off
class Event(msgspec.Struct, gc=False):
    """What every reader produces. Absent is None, never 0 or False."""

    event: Annotated[str, Field("name", "What happened.", "event_type type")]
    run_id: Annotated[Name, Field("name", "The run.", "session_id task_id")] = None
    ts: Annotated[Name, Field("time", "ISO 8601, or epoch s, ms, µs or ns.", "timestamp time")] = None
    ticket: Annotated[Name, Field("name", "The task that the run attempts.", "ticket_id")] = None
    parent_run_id: Annotated[Name, Field("name", "For a subagent, the run that started it.")] = None
    agent: Annotated[Name, Field("internal", "The subagent; None for the main agent.")] = None
    agent_type: Annotated[Name, Field("internal", "The kind of subagent, such as Explore.")] = None
    phase: Annotated[Name, Field("name", "The phase, such as refine or execute.")] = None
    turn: Annotated[Count, Field("count", "The agent's turn.")] = None
    step_index: Annotated[Count, Field("count", "Orders the events of one agent.")] = None
    attempt: Annotated[Count, Field("count", "1 for a first try, more for a retry.")] = None
    level: Annotated[Name, Field("name", "DEBUG, INFO, WARN or ERROR.")] = None
    interrupted: Annotated[Flag, Field("flag", "A person stopped the agent after this event.", "", ("user_message", "llm_call", *TOOL, *TOTAL, "compaction", "error"))] = None
    automatic: Annotated[Flag, Field("flag", "No person typed this message, or refused this call.", "", ("user_message", *TOOL))] = None

    success: Annotated[Flag, Field("flag", "Whether it worked.", "ok succeeded", (*TOTAL, *TOOL, "evaluation"))] = None
    turns: Annotated[Count, Field("count", "Turns used.", "turn_count turns_used", TOTAL)] = None
    cost_usd: Annotated[Amount, Field("amount", "Dollars for this call, attempt or run.", "cost final_cost")] = None
    duration_ms: Annotated[Amount, Field("amount", "How long it took.", "latency_ms")] = None

    tool: Annotated[Name, Field("name", "The tool.", "tool_name", (*TOOL, "error"))] = None
    command: Annotated[Name, Field("name", "What a shell tool ran, as in `go test`.", "", TOOL)] = None
    piped: Annotated[Flag, Field("flag", "A pipe hid the command's exit status.", "", TOOL)] = None
    call_id: Annotated[Name, Field("name", "Pairs a response with its call.", "tool_call_id", (*TOOL, *FLAG, "error"))] = None
    parent_call_id: Annotated[Name, Field("name", "The call, such as a script, that made this call.", "", TOOL)] = None
    args_hash: Annotated[Name, Field("name", "Equal for equal arguments.", "", TOOL)] = None
    is_error: Annotated[Flag, Field("flag", "Whether the call failed.", "", TOOL)] = None
    refused: Annotated[Flag, Field("flag", "A person declined the call.", "", TOOL)] = None
    outcome: Annotated[Name, Field("name", "One of `OUTCOMES`, where is_error doesn't say it.", "", TOOL)] = None
    exit_code: Annotated[Count, Field("count", "A command's exit status.", "", TOOL)] = None
    target: Annotated[Name, Field("message", "The file, URL or skill that the call works on.", "", TOOL)] = None
    limit_ms: Annotated[Amount, Field("internal", "The longest that the call can have taken.")] = None
    truncated: Annotated[Flag, Field("flag", "The logged result is incomplete.", "", TOOL)] = None
    empty: Annotated[Flag, Field("flag", "The result held nothing.", "", TOOL)] = None
    reports_error: Annotated[Flag, Field("flag", "The result says that the call failed, although it did not raise.", "", TOOL)] = None
    rejected: Annotated[Name, Field("name", "invalid_arguments or unknown_tool: the call never reached a tool.", "", TOOL)] = None
    acts: Annotated[Flag, Field("flag", "The tool declares that it changes something.", "", TOOL)] = None
    text_chars: Annotated[Count, Field("count", "Characters in the prompt, result, reply or summary.", "", ("user_message", *TOOL, "llm_call", "compaction"))] = None
    http_status: Annotated[Count, Field("count", "The HTTP status.", "status_code", (*TOOL, "error"))] = None

    model: Annotated[Name, Field("name", "The model.", "model_name", MODEL)] = None
    input_tokens: Annotated[Count, Field("count", "Input that was neither read from nor written to the cache.", "", MODEL)] = None
    cache_read_tokens: Annotated[Count, Field("count", "Input read from the prompt cache.", "cache_read_input_tokens", MODEL)] = None
    cache_write_tokens: Annotated[Count, Field("count", "Input written to the prompt cache.", "cache_creation_input_tokens", MODEL)] = None
    cache_write_1h_tokens: Annotated[Count, Field("count", "The part of the write that is kept for an hour.", "", MODEL)] = None
    output_tokens: Annotated[Count, Field("count", "Output, reasoning included.", "completion_tokens", MODEL)] = None
    prompt_hash: Annotated[Name, Field("name", "Equal for equal prompts.", "", MODEL)] = None
    response_id: Annotated[Name, Field("name", "The provider's id of the response. Records that share one count once.", "", ("llm_call",))] = None
    abnormal_stop: Annotated[Name, Field("name", "cut_off, refused, broken or abandoned, for a reply that did not end normally.", "", ("llm_call",))] = None
    first_token_ms: Annotated[Amount, Field("amount", "Time to the first streamed token.", "", ("llm_call",))] = None
    attached_chars: Annotated[Count, Field("count", "Characters of other text, such as attachments, that entered the context since the last request.", "", ("llm_call",))] = None
    cache_miss_reason: Annotated[Name, Field("name", "Why the prompt cache missed, as the provider says.", "", ("llm_call",))] = None
    provider: Annotated[Name, Field("name", "Who served the model, where that changes the price.", "", MODEL)] = None
    service_tier: Annotated[Name, Field("name", "The billing tier, such as batch, flex or priority.", "", ("llm_call",))] = None
    speed: Annotated[Name, Field("name", "The billed speed, such as fast.", "", ("llm_call",))] = None
    inference_geo: Annotated[Name, Field("name", "Where the provider was asked to run the model, such as us.", "", ("llm_call",))] = None
    cost_gap: Annotated[Name, Field("name", "What part of this cost is unknown or missing.", "", (*MODEL, *TOOL, "error"))] = None
    git_branch: Annotated[Name, Field("internal", "The branch at the time of the request.")] = None
    cwd: Annotated[Name, Field("internal", "The working directory at the time of the request.")] = None
    web_searches: Annotated[Count, Field("count", "Searches billed with the request.", "", ("llm_call",))] = None
    output_is_lower_bound: Annotated[Flag, Field("flag", "Only an early output count was logged.", "", MODEL)] = None
    output_chars: Annotated[Count, Field("internal", "Characters of output on this line, where the output count is an early one.")] = None
    has_text: Annotated[Flag, Field("internal", "This record of a request holds its prompt or reply.")] = None

    spend_usd: Annotated[Amount, Field("amount", "Spent so far.", "spend current_spend", ("cost_ceiling",))] = None
    cap_usd: Annotated[Amount, Field("amount", "The configured cap.", "cap configured_cap", ("cost_ceiling",))] = None
    tokens_saved: Annotated[Count, Field("count", "Tokens that compaction freed.", "", ("compaction",))] = None

    flag: Annotated[Name, Field("name", "The policy flag.", "", FLAG)] = None
    action: Annotated[Name, Field("name", "set (the default), cleared or reset; or true or false.", "value enabled", FLAG)] = None
    reason: Annotated[Name, Field("message", "Why.", "", FLAG)] = None
    set_by: Annotated[Name, Field("name", "What changed the flag.", "source", FLAG)] = None
    snapshot: Annotated[Name, Field("json", "Every flag's state after the change.", "", FLAG)] = None

    error_type: Annotated[Name, Field("name", "The exception or kind of fault.", "", (*TOOL, *TOTAL, "error"))] = None
    message: Annotated[Name, Field("message", "The error's text.", "error_message", (*TOOL, *TOTAL, "error"))] = None
    trigger_step: Annotated[Count, Field("count", "The step_index that led to this.", "", (*FLAG, *TOOL, "llm_call", "error"))] = None

    args: Annotated[Any, Field("text", "The tool's arguments.", "arguments", (*TOOL, "error"))] = None
    result: Annotated[Any, Field("text", "What the tool returned.", "response", TOOL)] = None
    prompt: Annotated[Any, Field("text", "What the model or agent was given.")] = None
    reply: Annotated[Any, Field("text", "What the model said.", "response", ("llm_call",))] = None
    reasoning: Annotated[Any, Field("text", "Why the model chose this step.")] = None
    output: Annotated[Any, Field("text", "What the phase or run produced.", "", TOTAL)] = None
    stack: Annotated[Any, Field("text", "The stack trace.", "stack_trace", (*TOOL, *TOTAL, "error"))] = None

    ending: Annotated[Name, Field("internal", "finished or api_error, if the run stops here.")] = None
    waited: Annotated[Flag, Field("internal", "The time before this event was a wait for a person.")] = None
    untimed: Annotated[Flag, Field("internal", "The gap from call to response is no duration, or a request's end is not logged.")] = None
    task: Annotated[Name, Field("internal", "The task within the session, if the log names both.")] = None
    labels: Annotated[Name, Field("internal", "A JSON object of strings that describe the run.")] = None
    extra: Annotated[Name, Field("internal", "A JSON object of the unknown fields that hold no prose.")] = None
    span_id: Annotated[Name, Field("internal", "The trace span that this came from.")] = None
    parent_span_id: Annotated[Name, Field("internal", "The span around that one.")] = None
    forked_from: Annotated[Name, Field("internal", "On run_start: the run whose history this one continues without copying it.")] = None
    ordinal: Annotated[Count, Field("internal", "The position in a history that forks share.")] = None
    started_agent: Annotated[Name, Field("internal", "The subagent that this event started: its `agent`, else its `agent_type`.")] = None
    started_type: Annotated[Name, Field("internal", "The agent_type of the subagent that this call starts.")] = None
    counter: Annotated[Name, Field("internal", "On a running total: the counter, which a resume or a fork continues.")] = None
    copied: Annotated[Flag, Field("internal", "The log marks this event as a copy from another run.")] = None
    uid: Annotated[Name, Field("internal", "Equal for two records of one event.")] = None
    identity: Annotated[Count, Field("internal", "An `Identity`; RUN if None.")] = None
    line: Annotated[Count, Field("internal", "Its line in the file; the current line if None.")] = None
# fmt: on


_HINTS = {name: get_args(hint) for name, hint in get_type_hints(Event, include_extras=True).items()}
FIELDS: dict[str, Field] = {name: hint[1] for name, hint in _HINTS.items()}
TEXT_FIELDS = tuple(name for name, field in FIELDS.items() if field.kind == "text")
PYTHON_TYPES: dict[str, type] = {
    name: (get_args(hint[0]) or (hint[0],))[0]
    for name, hint in _HINTS.items()
    if name not in TEXT_FIELDS
}


def narrow_event(fields: str) -> type[Event]:
    """Return a class like `Event` that can hold only these fields, and its first three.

    The others read as None. Making an event and turning it into columns take time for each field
    that it could hold, so a reader can use this for the kinds that fill most of a log.

    >>> call = narrow_event("tool")("tool_call", "run-1", tool="Read")
    >>> call.tool, call.model
    ('Read', None)
    """
    held = ["event", "run_id", "ts", *fields.split(), "line"]
    absent = dict.fromkeys(FIELDS.keys() - held)
    slots = [(name, Any, None) for name in held]
    return cast(type[Event], msgspec.defstruct("Event", slots, namespace=absent, gc=False))


# Keys that are not a single field: each is read into the fields that its description names.
COMPOUND: dict[str, Field] = {
    "error": Field("json", "A flag, a message or an object: is_error and message.", "", (*TOOL, *TOTAL, "error")),
    "prompt_tokens": Field("count", "All input, cached included: input_tokens.", "", MODEL),
    "cached_tokens": Field("count", "The part of the input count that was cached: cache_read_tokens.", "", MODEL),
    "mutation": Field("json", "The change: flag, action, reason and set_by.", "", FLAG),
    "outcome": Field("json", "A word such as success or failed, or an HTTP status. For a tool call, also refused, cancelled, no_match or paused.", "status", (*TOTAL, *TOOL)),
}  # fmt: skip

_JSON_TYPES: dict[Kind, dict[str, Any]] = {
    "name": {"type": ["string", "integer", "null"]},
    "time": {"type": ["string", "number", "null"]},
    "count": {"type": ["integer", "null"], "minimum": 0},
    "amount": {"type": ["number", "null"], "minimum": 0},
    "flag": {"type": ["boolean", "null"]},
    "message": {"type": ["string", "null"]},
}


def _property(field: Field) -> dict[str, Any]:
    described = {"description": field.about} | _JSON_TYPES.get(field.kind, {})
    if field.aliases:
        described["x-also-accepted"] = field.aliases.split()
    if field.on:
        described["x-on"] = list(field.on)
    return described


def json_schema() -> dict[str, Any]:
    """Describe one line of an episodic log, for writers in other languages."""
    properties = {
        name: _property(field)
        for name, field in (FIELDS | COMPOUND).items()
        if field.kind != "internal"
    }
    properties["event"] |= {"type": "string", "examples": list(EVENTS)}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Episodic log event",
        "type": "object",
        "anyOf": [{"required": [name]} for name in ("event", *FIELDS["event"].aliases.split())],
        "properties": properties | {"payload": {"properties": properties}},
    }
