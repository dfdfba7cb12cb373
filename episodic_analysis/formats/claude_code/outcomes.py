"""Tell refused and cancelled calls from failed ones. Claude Code flags all three as errors.

New versions log a status for the call. In older ones, only the standard wording shows it.
"""

import re

from episodic_analysis.formats.claude_code.lines import CallStatus, Permission
from episodic_analysis.formats.tool_events import set_refused
from episodic_analysis.schema import Event
from episodic_analysis.text.messages import mentions_failure

_EXIT_CODE = re.compile(r"Exit code (\d{1,10})\b")
_CANCELLED = re.compile(
    r"(?:Exit code \d+\n)?\[Request interrupted by user"
    r"|(?:<tool_use_error>)?(?:Cancelled: |Sibling tool call errored|Interrupted by user"
    r"|Error: Streaming fallback)"
)
_REFUSED_BY_PERSON = ("The user doesn't want to ", "User rejected ")
_REFUSED_BY_RULE = re.compile(
    r"Permission (?:to (?:use|read|edit|write) (?s:.*?)|for this [a-z ]+ )(?:has been|was) denied"
    r"|Claude requested permissions to "
    r"|This (?:Bash )?command (?:requires approval|contains multiple operations)"
    r"|.{0,500} was blocked\. For security, Claude Code "
    r"|(?:<tool_use_error>)?File is .{0,40}(?:denied by|deny rule in) your permission settings"
    r"|(?:Hook )?PreToolUse:\S+ (?:hook (?:blocking )?error|denied this tool)"
    r"|\w+ operation blocked by hook"
)
# How a program's one-line message looks, and how Claude Code's tools begin theirs.
_PROGRAM_MESSAGE = re.compile(
    r"[^\w\"'`]|\S+$|\S+(?: \S+)?: |\w+=|[A-Z]{4,}+ .*[a-z]"
    r"|(?:File|Found|Shell|String|Command|Request|Working directory|Execution stopped|MCP) "
    r"|No (?:changes|shell|task|tests?|files?|matches) "
)
_FIRST_PERSON = re.compile(r"\bI\b|(?i:\b(?:we|let's|don't)\b)")


def describe_error(event: Event, text: str, status: CallStatus, version: str | None = None) -> None:
    """Set the outcome, message and exit code of a result that is flagged as an error."""
    typed = _was_typed(text, version)
    if typed and event.result is not None:  # the text was asked for
        event.prompt = text
    permission = status.permission_decision or Permission()
    rejected = permission.decision == "reject"
    by_person = rejected and permission.source == "user_reject"
    was_stopped = status.non_execution_kind in ("interrupted", "cancelled")
    if was_stopped or status.call_ended == "stopped_during_run" or _CANCELLED.match(text):
        event.outcome, event.message = "cancelled", "The call was cancelled."
        if status.non_execution_kind == "user-rejected" and event.agent is None:
            event.interrupted = True
    elif by_person or typed or text.startswith(_REFUSED_BY_PERSON):
        set_refused(event, by_person=True)
        event.waited = True
    elif rejected or status.non_execution_kind or _REFUSED_BY_RULE.match(text):
        set_refused(event, by_person=False)
    else:
        event.message = text or None
        if exit_code := _EXIT_CODE.match(text):
            event.exit_code = int(exit_code[1])
        elif text.startswith("<tool_use_error>InputValidationError"):
            event.rejected = "invalid_arguments"
        elif text.startswith("<tool_use_error>Error: No such tool available"):
            event.rejected = "unknown_tool"
    event.refused = event.outcome == "refused"


def _was_typed(text: str, version: str | None) -> bool:
    """Version 2.0 can log the reason that a person typed in an editor as the call's whole error.

    It writes the same fields for a failure, so only the text shows it: one line of plain words.
    """
    if not (text and version and version.startswith("2.0.")) or "\n" in text.strip():
        return False
    standard = (_PROGRAM_MESSAGE, _EXIT_CODE, _CANCELLED, _REFUSED_BY_RULE)
    if text.startswith(_REFUSED_BY_PERSON) or any(pattern.match(text) for pattern in standard):
        return False
    return not mentions_failure(text) or bool(_FIRST_PERSON.search(text))
