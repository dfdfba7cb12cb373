"""One HTTP request to a model, recorded from the bytes that pass by."""

import re
import time
from bisect import bisect_left
from itertools import accumulate
from typing import Any

from episodic_analysis.recording.active_calls import interruption, milliseconds
from episodic_analysis.recording.apis import sse
from episodic_analysis.recording.apis.api import Api, Json
from episodic_analysis.recording.apis.prompt_history import Prompt
from episodic_analysis.recording.apis.responses import without_request
from episodic_analysis.recording.capture.new_messages import record_new_messages
from episodic_analysis.recording.capture.request import RequestRecord
from episodic_analysis.recording.fields import Fields, encoded
from episodic_analysis.recording.journal import Journal
from episodic_analysis.recording.tools.requested import checked_call
from episodic_analysis.recording.values import describe_exception
from episodic_analysis.text.json_text import decode_json
from episodic_analysis.text.masking import mask_value
from episodic_analysis.usage import read_reply

# Hosts that serve other makers' models at prices of their own.
_PROVIDER = re.compile(r"\b(azure|cerebras|fireworks|groq|openrouter|together)\b")
_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
_NO_USAGE = "a stream without usage (ask for it with stream_options include_usage)"


class Exchange(RequestRecord):
    """Nothing here raises into the agent, and nothing is parsed until the response has ended."""

    def __init__(self, journal: Journal, api: Api, prompt: Prompt, request: Any) -> None:
        super().__init__(journal, prompt)
        self.replayed = False
        self.turn: int | None = None  # set early if the agent acts before the stream ends
        self.chunks: list[bytes] = []
        self._times: list[float] = []
        self._api, self._prompt, self._request = api, prompt, request
        self._status = 0  # until there is a response
        self._encoding: str | None = None
        self._response_class: Any = None
        for name, value in request.headers.raw:
            if name.lower() in _KEY_HEADERS:
                journal.hide(value.strip().rpartition(b" ")[2])
        self._detail: Fields = {"api": api.NAME}
        self.attempt = self.conversation.attempts.get(self._key(), 0) + 1
        if self.attempt == 1:
            with journal.catching_faults():
                record_new_messages(self, api, prompt)
        for other in list(self.conversation.in_flight):
            if other.trigger_step is None and self.trigger_step is None:
                other._detail["concurrent"] = self._detail["concurrent"] = True
        self.conversation.in_flight[self] = None
        self.began = time.perf_counter()

    def responded(self, response: Any) -> None:
        self._status, self._response_class = response.status_code, type(response)
        self._encoding = response.headers.get("content-encoding")

    def add(self, chunk: bytes) -> None:
        self.chunks.append(chunk)
        self._times.append(time.perf_counter())

    def end(
        self, error: BaseException | None = None, is_whole: bool = False, body: bytes | None = None
    ) -> None:
        """`is_whole` says that the server ended the body. `body` is given if it is decoded."""
        try:
            del self.conversation.in_flight[self]
        except KeyError:  # it has ended already, perhaps in another thread
            return
        with self.journal.catching_faults():
            self._write(error, is_whole, body)

    def _write(self, error: BaseException | None, is_whole: bool, body: bytes | None) -> None:
        if 300 <= self._status < 400:  # the client follows with a new request
            return
        fields: Fields = {"duration_ms": self._ms(time.perf_counter()), "detail": self._detail}
        fields["attempt"] = self.attempt if self.attempt > 1 else None
        if error is not None and interruption(error):
            self._detail["cancelled"], error = True, None
        if body is None:
            body = self._body()
        is_ok, is_json = self._status < 400, body.lstrip().startswith(b"{")
        events = list(sse.read(body)) if is_ok and not is_json else []
        reply = None if events else decode_json(body.decode(errors="replace"))
        if events:
            self._write_stream(fields, events, error, is_whole)
        elif (
            is_ok and isinstance(reply, dict) and (self._api.stop(reply) or not sse.error_in(reply))
        ):
            self._write_reply(fields, reply, self._api.stop(reply) or "normal")
        elif is_ok and error is None and not is_whole:
            self._write_reply(fields, self._api.assemble([]), "abandoned")
        else:
            self._write_failure(fields, reply, error)

    def _body(self) -> bytes:
        body = b"".join(self.chunks)
        if self._encoding and body:
            headers = {"content-encoding": self._encoding}
            try:
                body = self._response_class(200, headers=headers, content=body).content
            except Exception:  # it was cut short
                return b""
        return body

    def _write_stream(
        self,
        fields: Fields,
        located: list[tuple[Json, int]],
        error: BaseException | None,
        is_whole: bool,
    ) -> None:
        api, events = self._api, [event for event, _ in located]
        first_token = next((end for event, end in located if api.has_token(event)), None)
        if first_token is not None and self._times:
            ends = list(accumulate(map(len, self.chunks)))
            chunk = 0 if self._encoding else bisect_left(ends, first_token)
            fields["first_token_ms"] = self._ms(self._times[chunk])
        fields["chunks"] = encoded([len(text) for text in map(api.text_in, events) if text])
        reply, failure = api.assemble(events), sse.error_in(events[-1])
        stop = api.stop(reply)
        if failure and stop is None:
            self._detail["error_event"] = events[-1]
        if error is not None:
            self._detail["exception"] = describe_exception(error)
        if stop is None:
            stop = "broken" if failure or error or is_whole else "abandoned"
            fields["output_is_lower_bound"] = True
        elif not reply.get("usage"):
            fields["cost_gap"] = _NO_USAGE
        self._write_reply(fields, reply, stop, error)

    def _write_reply(
        self, fields: Fields, reply: Json, stop: str, error: BaseException | None = None
    ) -> None:
        journal, api = self.journal, self._api
        provider = _PROVIDER.search(self._request.url.host)
        fields |= {"model": self._prompt.get("model"), "provider": provider and provider[1]}
        fields |= read_reply(reply)
        fields["turn"] = self.turn
        fields["reply"] = encoded(mask_value(without_request(reply)))
        broke: Fields | None = None
        self.conversation.attempts.pop(self._key(), None)
        if stop == "broken":
            failure = sse.error_in(self._detail.get("error_event", reply))
            broke = {"error": error} if error else _error_fields(failure, "The stream ended early.")
            self.conversation.attempts[self._key()] = self.attempt
        # An agent doesn't run the calls in half of a stream.
        is_partial = "chunks" in fields and api.stop(reply) in (None, "broken")
        self.write_reply(fields, reply, self.replayed, stop, broke)
        asked = [] if is_partial else [call for call in api.calls(reply) if call.choice == 0]
        tools = self._prompt.tools() if asked else None
        calls = [checked_call(call, tools) for call in asked]
        for call in calls:
            call.trigger_step, call.phases, call.ts = self.trigger_step, self.phases, journal.now()
        with journal.lock:
            self.conversation.requested.add(calls, bool(self.conversation.in_flight))

    def _write_failure(self, fields: Fields, reply: Any, error: BaseException | None) -> None:
        if error is not None:
            fields["error"] = error
        else:
            failure = sse.error_in(reply) if isinstance(reply, dict) else None
            fields |= _error_fields(failure, f"HTTP {self._status}")
            fields |= {"reply": reply, "http_status": self._status}
        self.conversation.attempts[self._key()] = self.attempt
        self.write_failure(fields)

    def _key(self) -> int:
        """Equal for a request and its retries."""
        hashes = self._prompt.hashes.get(self._api.MESSAGES)
        return hash(tuple(hashes or bytes(self._prompt.fields.get(self._api.MESSAGES, b""))))

    def _ms(self, moment: float) -> float:
        return milliseconds(moment - self.began)


def _error_fields(error: Json | None, fallback: str) -> Fields:
    error = error or {}
    kind = error.get("code") if isinstance(error.get("code"), str) else error.get("type")
    return {"error_type": kind or "APIError", "message": str(error.get("message") or fallback)}
