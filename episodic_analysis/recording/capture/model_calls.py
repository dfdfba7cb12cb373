"""The record of a call to a wrapped model function, whose arguments are the prompt."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import msgspec

from episodic_analysis.recording.active_calls import ActiveCall, interruption
from episodic_analysis.recording.apis.prompt_history import Prompt
from episodic_analysis.recording.apis.registry import api_of_reply, api_of_stream
from episodic_analysis.recording.apis.responses import without_request
from episodic_analysis.recording.capture.http import (
    follow,
    library_of,
    parse_request,
    start_exchange,
)
from episodic_analysis.recording.capture.request import RequestRecord
from episodic_analysis.recording.capture.stream_managers import StreamManager, is_stream_manager
from episodic_analysis.recording.fields import Fields
from episodic_analysis.recording.journal import Journal
from episodic_analysis.recording.values import to_json, type_of
from episodic_analysis.usage import read_reply


class ModelCall(ActiveCall):
    """If the function's HTTP requests are recorded, they are the record and this writes nothing."""

    def __init__(self, journal: Journal, prompt: Fields, describe: Callable[[Any], Fields]) -> None:
        self._journal, self._describe = journal, describe
        self._model = prompt.get("model") if isinstance(prompt.get("model"), str) else None
        self._first_token_ms: float | None = None
        encoded = None
        with journal.catching_faults():
            # Copied now, as the function may add its reply to the messages it was given.
            encoded = Prompt(msgspec.json.encode(to_json(prompt)[0]))
        self._request = RequestRecord(journal, encoded)
        super().__init__(journal, self._request.trigger_step)

    def add(self, item: Any) -> None:
        if not self.result:
            self._first_token_ms = self.elapsed_ms
        super().add(item)

    def returned(self, result: Any) -> Any:
        if is_stream_manager(result):
            return StreamManager(result, self, self._follow_stream)
        if self._follow_stream(result):
            return result
        return super().returned(result)

    def _follow_stream(self, stream: Any) -> bool:
        """An SDK's stream reads from an HTTP response, so follow that, and change nothing else."""
        with self._journal.catching_faults():
            if not (hasattr(stream, "__next__") or hasattr(stream, "__anext__")):
                return False
            held = getattr(stream, "__dict__", {})
            response: Any = getattr(stream, "response", None) or held.get("_response")
            if request := library_of(response) and parse_request(response.request):
                self.is_over = True
                if not self.sent_request and (exchange := start_exchange(self._journal, request)):
                    exchange.began = self.began
                    follow(response, exchange, self.replayed)
                return True
        return False

    def write(self, error: BaseException | None) -> None:
        if not self.sent_request:
            with self._journal.catching_faults():
                self._write(error)

    def _write(self, error: BaseException | None) -> None:
        fields: Fields = {"duration_ms": self.elapsed_ms, "first_token_ms": self._first_token_ms}
        failed = error is not None and not interruption(error)
        has_items = "iterated" in self.detail and bool(self.result)
        if failed and not has_items:
            self._request.write_failure(fields | {"error": error, "detail": self.detail or None})
            return
        reply, plain, stop = self.result, None, None
        with self._journal.catching_faults():
            if has_items:
                reply = self._joined(self.result)
            if error is None or "iterated" in self.detail:
                fields |= {"model": self._model, "reply": reply}
                plain = to_json(reply)[0]
                if api := api_of_reply(plain):
                    stop = api.stop(plain)
                # A function of the user's own gets what the model function gave.
                fields |= self._describe(reply if self._describe is read_reply else self.result)
        if error is not None:
            stop = "broken" if failed else "abandoned"
            fields["output_is_lower_bound"] = True
        if self.detail:
            fields["detail"] = self.detail | (fields.get("detail") or {})
        broke = {"error": error} if failed else None
        self._request.write_reply(fields, plain, self.replayed, stop, broke)

    def _joined(self, items: list[Any]) -> Any:
        """One reply from a stream's items. A secret that is split among them can't be masked."""
        if all(type(item) is str for item in items):
            self.detail |= {"joined": "text", "chunks": [len(item) for item in items]}
            return "".join(items)
        if all(hasattr(item, "usage_metadata") and hasattr(item, "__add__") for item in items):
            self.detail["joined"] = "sum"  # LangChain's chunks
            return functools.reduce(operator.add, items)
        events, faithful = to_json(items)
        if not (api := api_of_stream(events[0])):
            return items
        sizes = [len(text) for text in map(api.text_in, events) if text]
        self.detail |= {"joined": api.NAME, "chunks": sizes}
        if not faithful:
            self.detail["type"] = type_of(items[0])
        return without_request(api.assemble(events))
