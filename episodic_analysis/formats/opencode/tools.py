"""The events of an OpenCode `tool` part, which holds both a call and its result."""

from episodic_analysis.formats.opencode.records import Fault, Metadata, Part
from episodic_analysis.formats.session import Session
from episodic_analysis.formats.tool_events import LOCAL_TOOL_MS, set_exit_code, set_refused
from episodic_analysis.schema import Event

_LOCAL_TOOLS = ("read", "todowrite", "todoread")
_PROMPT_TOOLS = ("question", "plan_enter", "plan_exit")
_LIMITS_MS = dict.fromkeys(_LOCAL_TOOLS, LOCAL_TOOL_MS) | dict.fromkeys(_PROMPT_TOOLS, 0)
_SUBAGENT_TOOLS = ("task", "subagent")
_UNKNOWN_TOOL = "Model tried to call unavailable tool"
_BY_PERSON = ("The user rejected permission", "The user dismissed this question")
_BY_RULE = "The user has specified a rule which prevents"


def add_tool(session: Session, created: int | None, part: Part, reply: Event | None) -> None:
    """`created` is the time of the part's message."""
    state = part.state
    if state is None or state.status in ("pending", "streaming"):  # its arguments are unfinished
        return
    session.move_to_ms(state.time.start)
    call = session.add_call("", part.tool, part.call_id, state.input, reply)
    call.uid = f"{created}:{part.call_id}:{call.args_hash}"
    call.limit_ms = _LIMITS_MS.get(part.tool or "")
    # Version 1 moves a command's start time forward whenever the command prints something.
    call.untimed = part.tool == "bash"
    metadata = state.metadata or Metadata()
    args = state.input if isinstance(state.input, dict) else {}
    child = metadata.session or metadata.session_v2
    if part.tool in _SUBAGENT_TOOLS and isinstance(child, str):
        call.started_agent = child
        call.started_type = str(args.get("subagent_type") or args.get("agent") or part.tool)
    if state.status not in ("completed", "error"):
        return

    session.move_to_ms(state.time.end)
    error = state.error if isinstance(state.error, Fault) else Fault(message=state.error)
    text = error.message or state.output
    is_error = state.status == "error" or part.tool == "invalid"
    result = session.add_result(part.call_id, text, is_error=is_error)
    if part.tool == "invalid" or error.message.startswith(_UNKNOWN_TOOL):
        is_unknown = _UNKNOWN_TOOL in str(args.get("error", error.message))
        result.rejected = "unknown_tool" if is_unknown else "invalid_arguments"
    elif error.message.startswith((*_BY_PERSON, _BY_RULE)) or error.type == "permission.rejected":
        set_refused(result, by_person=error.message.startswith(_BY_PERSON))
    elif error.message == "Tool execution aborted" or error.type in ("aborted", "tool.interrupted"):
        result.outcome = "cancelled"
    elif metadata.exit is not None:
        set_exit_code(result, metadata.exit, text)
