"""What every model request has in common, however it is seen: its prompt, turn and lines."""

from collections import deque
from typing import Any

from episodic_analysis.recording.apis.api import Json
from episodic_analysis.recording.apis.prompt_history import Prompt
from episodic_analysis.recording.apis.registry import api_of_reply
from episodic_analysis.recording.apis.reply_text import is_model_reply, reply_text_of
from episodic_analysis.recording.fields import Fields, encoded
from episodic_analysis.recording.journal import Journal
from episodic_analysis.text.json_text import decode_json, encode_json
from episodic_analysis.usage import extra_requests, usage_in

# What the line of a replayed request keeps.
_KEPT = ("model", "reply", "reasoning", "detail", "chunks", "turn", "abnormal_stop", "text_chars")
_recent_ids: deque[str] = deque(maxlen=1000)


class RequestRecord:
    """It is written when it ends, but belongs to the phase and the call in which it began."""

    def __init__(self, journal: Journal, prompt: Prompt | None) -> None:
        self.journal, self.conversation, self.prompt = journal, journal.conversation, prompt
        self.phases, self.trigger_step = journal.phases(), journal.trigger_step()

    def write_reply(
        self, fields: Fields, reply: Any, replayed: bool, stop: str | None, error: Fields | None
    ) -> None:
        """`reply` is as the provider gave it. A replayed one cost nothing.

        `error` has the fields of the error that broke its stream, if one did.
        """
        if stop not in (None, "normal"):
            fields |= {"abnormal_stop": stop, "level": "WARN"}
        extra: list[Fields] = []
        with self.journal.catching_faults():
            extra = extra_requests(usage_in(reply))
            if is_model_reply(reply) or api_of_reply(reply):
                fields.setdefault("text_chars", _text_chars(reply))
                if not replayed:
                    fields.setdefault("response_id", _unused_id(reply.get("id")))
        if replayed:
            fields = {key: fields[key] for key in _KEPT if key in fields} | {"cost_usd": 0}
            extra = []
        step = self.write("llm_call", fields)
        for number, request in enumerate(extra, 1):
            shared = {"model": fields.get("model"), "turn": self.journal.turn, "trigger_step": step}
            if response_id := fields.get("response_id"):
                shared["response_id"] = f"{response_id}/{number}"
            self.journal.write("llm_call", shared | request, self.phases)
        if error:
            error |= {"level": "WARN", "trigger_step": step}
            self.journal.write("error", error, self.phases)

    def write_failure(self, fields: Fields) -> None:
        """A request that got no reply is a warning, since it may yet be retried."""
        step = self.write("error", fields | {"level": "WARN"})
        if isinstance(fields.get("error"), BaseException):
            self.journal.last_failure = fields["error"], step

    def write(self, event: str, fields: Fields) -> int | None:
        journal, is_stored = self.journal, False
        with journal.catching_faults():
            if self.prompt and "prompt" not in fields:
                fields["prompt"], repeats = self.conversation.history.shorten(self.prompt)
                is_stored = True
                if repeats:
                    fields["repeats"] = encoded(repeats)
        fields.setdefault("trigger_step", self.trigger_step)
        step = journal.write(event, fields, self.phases, linked=False)
        if self.prompt and is_stored and step is not None:
            self.conversation.history.remember(self.prompt, step)
        return step


def _text_chars(reply: Json) -> int:
    api = api_of_reply(reply)
    calls = api.calls(reply) if api else ()
    arguments = [decode_json(call.arguments) for call in calls if call.choice == 0]
    return len(reply_text_of(reply).text) + sum(len(encode_json(each)) for each in arguments)


def _unused_id(response_id: Any) -> str | None:
    """Requests that share an id count once, and some servers give every response the same one."""
    if not isinstance(response_id, str) or response_id in _recent_ids:
        return None
    _recent_ids.append(response_id)
    return response_id
