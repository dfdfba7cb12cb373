"""mini-swe-agent keeps usage, commands and exit codes beside its messages, or in their text."""

import re
from collections.abc import Iterator
from typing import Any

from episodic_analysis.formats.chat.messages import Call, Message
from episodic_analysis.formats.openai_shapes import blocks_of, text_of

_COMMAND = re.compile(r"```(?:bash|mswea_bash_command)[ \t]*\n(.*?)\n```", re.DOTALL)
_EXIT_CODE = re.compile(r"<returncode>(-?\d{1,12})</returncode>")


def standard_messages(messages: list[Message]) -> Iterator[Message]:
    """Rewrite a trajectory as ordinary messages, tool calls and results."""
    awaits_result = False
    for message in messages:
        extra = message.extra if isinstance(message.extra, dict) else {}
        message.timestamp = message.timestamp or _of_type(extra.get("timestamp"), int | float)
        if message.role == "assistant":
            _add_usage(message, extra)
            commands = _commands_in_text(message, extra)
            if commands:
                message.tool_calls = [Call(name="bash", args={"command": c}) for c in commands]
            awaits_result = bool(commands)
        elif "response" in extra:  # a reply in the wrong format is billed, and then replaced
            rejected = Message(role="assistant", timestamp=message.timestamp)
            _add_usage(rejected, extra)
            yield rejected
        elif "interrupt_type" in extra:
            awaits_result = False
        elif message.role == "tool" or (message.role == "user" and awaits_result):
            message.role, message.exit_code = "tool", _exit_code(message, extra)
            awaits_result = False
        if message.role == "user" and (kind := extra.get("interrupt_type")):
            message.automatic = kind == "FormatError"
            message.interrupted = kind in ("UserInterruption", "UserRejection") or None
        if message.role != "exit":
            yield message


def _add_usage(message: Message, extra: dict[str, Any]) -> None:
    message.cost = _of_type(extra.get("cost"), int | float)
    if isinstance(response := extra.get("response"), dict):
        message.id = _of_type(response.get("id"), str)
        message.model = _of_type(response.get("model"), str)
        message.service_tier = _of_type(response.get("service_tier"), str)
        message.usage = _of_type(response.get("usage"), dict)
        for choice in blocks_of(response.get("choices"))[:1]:
            message.finish_reason = choice.get("finish_reason")


def _commands_in_text(message: Message, extra: dict[str, Any]) -> list[str]:
    """Without tool calling, the model writes one command in a code block."""
    if message.tool_calls or message.output:
        return []
    if isinstance(actions := extra.get("actions"), list):
        return [a["command"] for a in actions if isinstance(a, dict) and "command" in a]
    commands = _COMMAND.findall(text_of(message.content))
    return [commands[0].strip()] if len(commands) == 1 else []


def _exit_code(message: Message, extra: dict[str, Any]) -> int | None:
    found = _EXIT_CODE.match(text_of(message.content))
    code = _of_type(extra.get("returncode"), int)
    if code is None and found:
        return int(found[1])
    return code if code is not None and abs(code) < 10**12 else None


def _of_type(value: Any, kind: Any) -> Any:
    return value if isinstance(value, kind) else None
