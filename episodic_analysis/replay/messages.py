"""The conversation up to a cut, as OpenAI's Chat Completions or Anthropic's Messages take it."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.recording.apis.api import objects
from episodic_analysis.recording.apis.registry import APIS
from episodic_analysis.recording.apis.reply_text import is_model_reply, reply_text_of
from episodic_analysis.replay.calls import MAIN, Call, Line, agent_of, detail_of
from episodic_analysis.replay.differences import arguments
from episodic_analysis.replay.media import Image, as_text, parts_of
from episodic_analysis.text.controls import printable

Message = dict[str, Any]
# What both APIs accept in an id or a tool's name. OpenAI's also limits their lengths.
_ID, _NOT_IN_NAME = re.compile(r"[\w-]{1,40}", re.ASCII), re.compile(r"[^\w-]", re.ASCII)
_TEXT_KEYS = ("type", "part_kind", "role", "message", "content", "text", "parts", "output")


@dataclass
class Entry:
    role: str
    content: Any
    calls: list[Call] = field(default_factory=list)


def write(entries: list[Entry], system: str | None, shape: str) -> list[Message]:
    if shape not in ("openai", "anthropic"):
        raise EpisodicError(f'There is no shape {shape!r}. Use "openai" or "anthropic".')
    entries = [entry for entry in entries if as_text(entry.content).strip() or entry.calls]
    if shape == "anthropic":
        return _anthropic(entries)
    return _openai([Entry("system", system), *entries] if system else entries)


def system_prompt(lines: list[Line]) -> str | None:
    starts = (line.get("prompt") for line in lines if line["event"] == "run_start")
    first = _first_prompt(lines)
    given = as_text(next(starts, None) or first.get("system") or first.get("instructions") or "")
    opening = _opening(lines, "system", "developer")
    return given or "\n\n".join(map(as_text, opening)) or None


def has_first_prompt(main: list[Line]) -> bool:
    """Whether the conversation can open with what the user asked."""
    asked = (line for line in main if line["event"] == "user_message")
    first = next(asked, None)
    return "prompt" in first if first else bool(_opening(main, "user"))


def read(lines: list[Line], calls: list[Call]) -> list[Entry]:
    """What the user and the main agent said. The model never saw a nested call."""
    at = {call.step: call for call in calls if call.agent == MAIN and not call.nested}
    main = [line for line in lines if agent_of(line) == MAIN]
    entries = _earlier_chat(list(at.values()))
    if not entries and not any(line["event"] == "user_message" for line in main):
        entries = [Entry("user", text) for text in _opening(main, "user")]
    reply, batch = Entry("assistant", ""), None
    for step, line in enumerate(lines, 1):
        call = at.get(step)
        if line["event"] == "user_message" and agent_of(line) == MAIN:
            if "prompt" not in line:
                raise EpisodicError(f"step {step}: what the user said is not in the log.")
            entries.append(Entry("user", line["prompt"]))
        elif call and not (call.tool is None and call.is_error):
            if call.tool is None or call.batch != batch:
                text = "" if call.tool else _reply_text(call.result)
                entries.append(reply := Entry("assistant", text))
            batch = call.batch
            # A reply that was aborted can hold calls that never ran, and are never sent again.
            never_ran = call.gap and call.line.get("outcome") == "cancelled"
            if call.tool and not never_ran:
                lack = None if call.restorable else call.gap
                if lack or (call.args is None and "args_hash" in call.line):
                    why = lack or "its arguments were not logged"
                    text = f"{call.place}: {call.tool} can't be put in a message: {why}."
                    raise EpisodicError(f"{printable(text)} Cut with step={call.step}.")
                reply.calls.append(call)
    return entries


def _earlier_chat(calls: list[Call]) -> list[Entry]:
    """The text of a chat that the run continues, which only its first request holds."""
    first = next((call for call in calls if call.tool is None), None)
    if first is None or first.api not in APIS or not isinstance(first.args, dict):
        return []
    api, entries = APIS[first.api], []
    for message in objects(first.args.get(api.MESSAGES)):
        role = message.get("role", "assistant")  # an item without one is a call, or reasoning
        if role == "assistant":
            entries.append(Entry(role, reply_text_of(message).text))
        elif role == "user" and not any(api.results(message)):
            entries.append(Entry(role, message.get("content") or ""))
    while entries and entries[-1].role == "user":  # these have events of their own
        entries.pop()
    return entries


def _first_prompt(lines: list[Line]) -> Line:
    """The arguments of the first model request."""
    requests = (line for line in lines if line["event"] == "llm_call" or "api" in detail_of(line))
    prompt = next((line.get("prompt") for line in requests), None)
    return prompt if isinstance(prompt, dict) else {"messages": prompt}


def _opening(lines: list[Line], *roles: str) -> list[Any]:
    """What the first request gave the model, for a log with no events of its own for that."""
    prompt = _first_prompt(lines)
    given = prompt.get("messages") or prompt.get("input") or prompt.get("prompt")
    if not isinstance(given, list):
        return [given] if isinstance(given, str) and "user" in roles else []
    found = (pair for entry in given if isinstance(entry, dict) for pair in _by_role(entry))
    return [content for role, content in found if role in roles and content]


def _by_role(message: Message) -> list[tuple[Any, Any]]:
    """A pydantic-ai request has its instructions, and parts such as `user-prompt`."""
    parts = message.get("parts")
    if message.get("kind") != "request" or not isinstance(parts, list):
        return [(message.get("role"), message.get("content"))]
    return [("system", message.get("instructions"))] + [
        (str(part.get("part_kind")).removesuffix("-prompt"), part.get("content"))
        for part in parts
        if isinstance(part, dict)
    ]


def _reply_text(reply: Any) -> str:
    """The words in a reply, without its calls or reasoning. Other data stays as its JSON."""
    if isinstance(reply, list):
        return "\n".join(filter(None, map(_reply_text, reply)))
    if is_model_reply(reply) or (isinstance(reply, dict) and reply.keys() & _TEXT_KEYS):
        return reply_text_of(reply).text
    return "" if reply is None else as_text(reply)


def _openai(entries: list[Entry]) -> list[Message]:
    found: list[Message] = []
    for entry in entries:
        found.append(
            {"role": entry.role, "content": _content(entry.content, Image.for_openai) or None}
        )
        if entry.calls:
            found[-1]["tool_calls"] = [
                {
                    "id": _id(call),
                    "type": "function",
                    "function": {"name": _name(call), "arguments": as_text(_input(call))},
                }
                for call in entry.calls
            ]
        found += [
            {"role": "tool", "tool_call_id": _id(call), "content": as_text(_result(call))}
            for call in entry.calls
        ]
    return found


def _anthropic(entries: list[Entry]) -> list[Message]:
    found: list[Message] = []

    def add(role: str, block: Message) -> None:
        if not found or found[-1]["role"] != role:
            found.append({"role": role, "content": []})
        found[-1]["content"].append(copy.deepcopy(block))

    for entry in entries:
        content = _content(entry.content, Image.for_anthropic)
        if isinstance(content, list):
            for block in content:
                add(entry.role, block)
        elif content.strip():  # it refuses blank text, and a last reply that ends in a space
            text = content.rstrip() if entry.role == "assistant" else content
            add(entry.role, {"type": "text", "text": text})
        for call in entry.calls:
            use = {"type": "tool_use", "id": _id(call), "name": _name(call), "input": _input(call)}
            add("assistant", use)
        for call in entry.calls:
            content = _content(_result(call), Image.for_anthropic)
            result = {"type": "tool_result", "tool_use_id": _id(call), "content": content}
            add("user", result | ({"is_error": True} if call.is_error else {}))
    return found


def _id(call: Call) -> str:
    logged = call.line.get("call_id", "")
    return str(logged) if _ID.fullmatch(logged) else f"step-{call.step}"


def _name(call: Call) -> str:
    return _NOT_IN_NAME.sub("_", call.name)[:64]


def _input(call: Call) -> Message:
    args = arguments({} if call.args is None else call.args)
    return args if isinstance(args, dict) else {"input": args}


def _result(call: Call) -> Any:
    if call.was_cancelled:
        return "Cancelled."
    if not call.is_error or call.result:
        return call.result
    detail = detail_of(call.line)
    whole = detail.get("exception", detail).get("message") or call.line.get("message")
    return ": ".join(filter(None, (call.line.get("error_type"), whole))) or "Error"


def _content(value: Any, as_block: Callable[[Image], Message]) -> str | list[Message]:
    """Text alone, or blocks if there is an image."""
    parts = parts_of(value)
    if all(isinstance(part, str) for part in parts):
        return as_text(value)
    return [
        {"type": "text", "text": part} if isinstance(part, str) else as_block(part)
        for part in parts
        if part
    ]
