"""Answering an agent's HTTP requests to its model from the recording."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import msgspec

from episodic_analysis.recording.active_calls import enclosing_calls
from episodic_analysis.recording.apis import sse
from episodic_analysis.recording.apis.api import Api, Json
from episodic_analysis.recording.capture.http import ModelRequest, library_of, stream_class
from episodic_analysis.recording.tools.requested import (
    ANY_MCP_TOOL,
    WrappedNames,
    offered_tools,
    wrapped_names,
)
from episodic_analysis.replay import results
from episodic_analysis.replay.calls import Call, comparable_request, detail_of, unwrapped_tools
from episodic_analysis.replay.script import Ignored, Script
from episodic_analysis.text.masking import mask_value


class ToolGuard:
    """A reply makes the agent run the tools that it asks for, unless the player stands in."""

    def __init__(self, script: Script, safe: frozenset[str]) -> None:
        self.wrapped = WrappedNames(wrapped_names)  # adds those of this player alone
        self._script, self._safe = script, safe
        self._checked: set[str] = set()

    def may_run_live(self, tool: str) -> bool:
        return tool in self._safe and all(call.is_unwrapped for call in self._script.by_tool[tool])

    def require_safe(self, tool: str, reply: Call | None) -> None:
        if tool in self._checked:
            return
        calls = self._script.by_tool[tool]
        rejected = {call.line.get("rejected") for call in calls}
        if tool in self._safe or (reply and rejected == {"unknown_tool"}):
            return
        if unwrapped_tools(calls):
            why = "was not wrapped when the run was recorded"
        elif tool in self.wrapped or (
            ANY_MCP_TOOL in self.wrapped and any(detail_of(call.line).get("mcp") for call in calls)
        ):
            self._checked.add(tool)
            return
        else:
            why = "is not wrapped with ea.tool"
        what = "the reply asks for" if reply else "The live model may ask for"
        self._script.fail(
            reply,
            f"{what} {tool}, which {why}, so it would really run. If that is harmless, pass"
            f" safe=[{tool!r}]. Otherwise wrap it, and cut before its first unwrapped call.",
        )


@dataclass
class Replies:
    script: Script
    guard: ToolGuard
    ignored: Ignored  # None if prompts may differ
    is_live: bool = False

    def answer(self, request: ModelRequest) -> Any:
        """Return the response, or None if the request is to be sent."""
        if self._is_sent_live(request):
            return None
        prompt = self._prompt(request)
        self.script.wait(None, prompt, self.ignored)
        call = self._take(request, prompt)
        return None if call is None else _response(request, call)

    async def answer_async(self, request: ModelRequest) -> Any:
        if self._is_sent_live(request):
            return None
        prompt = self._prompt(request)
        await self.script.wait_async(None, prompt, self.ignored)
        call = self._take(request, prompt)
        if call is not None and "chunks" not in detail_of(call.line):
            await results.wait_to_be_cancelled(call)
        return None if call is None else _response(request, call)

    def _is_sent_live(self, request: ModelRequest) -> bool:
        self.script.require_no_mismatch()
        if self.script.has_http_replies:
            self.script.expect(models=not self.is_live, unwrapped=False)
        if self.script.is_past_cut:
            return True
        if self.is_live and self.script.has_http_replies:
            for tool in offered_tools(request.prompt.tools()):
                self.guard.require_safe(tool, None)
        if self.is_live or not self.script.has_replies:
            return True
        if not self.script.has_http_replies:
            self.script.fail(None, _NOT_OVER_HTTP)
        return False

    def _prompt(self, request: ModelRequest) -> Any:
        if self.ignored is None:
            return None
        return comparable_request(mask_value(msgspec.json.decode(request.sent.content)))

    def _take(self, request: ModelRequest, prompt: Any) -> Call | None:
        call = self.script.take(None, prompt, self.ignored, restores=False)
        if call is None:
            return None
        if call.api != request.api.NAME:
            self.script.fail(call, f"the recorded request did not use the {request.api.NAME} API.")
        if not call.is_error and call.line.get("abnormal_stop") != "broken":
            for asked in request.api.calls(call.result):
                self.guard.require_safe(asked.tool, call)
        for outer in enclosing_calls():
            outer.replayed = True
        return call


_NOT_OVER_HTTP = (
    "The agent sent a request to a model, but the replay holds no HTTP response: the run's detail"
    " was not kept, or it was recorded without ea.instrument(). Wrap the model's function with"
    " player.model, or pass live_model=True to let requests through."
)


def _response(request: ModelRequest, call: Call) -> Any:
    library, detail = library_of(request.sent), detail_of(call.line)
    if "chunks" not in detail:  # it never began to stream
        results.raise_if_unfinished(call)
    # A client that retries has nothing to wait for.
    headers = {"content-type": "application/json", "retry-after-ms": "1"}
    is_text = isinstance(call.result, str)
    chunks = [call.result.encode() if is_text else msgspec.json.encode(call.result)]
    if not call.is_error and request.prompt.get("stream"):
        headers = {"content-type": "text/event-stream"}
        chunks = _events(request.api, call.result, detail)
    stream = stream_class(_Stream, library)(call, chunks)
    status = call.line.get("http_status") or 200
    response = library.Response(status, headers=headers, stream=stream, request=request.sent)
    response.elapsed = timedelta(0)
    return response


def _events(api: Api, reply: Json, detail: Json) -> list[bytes]:
    events = list(api.events(reply, iter(detail.get("chunks", ()))))
    if "error_event" in detail:
        events.append(detail["error_event"])
    chunks = list(map(sse.write, events))
    if api.END_OF_STREAM and api.stop(reply) and "exception" not in detail:
        chunks.append(api.END_OF_STREAM)
    return chunks


class _Stream:
    """Ends as the recorded stream did: normally, with its error, or by being given up."""

    def __init__(self, call: Call, chunks: list[bytes]) -> None:
        self._call, self._chunks = call, iter(chunks)  # a second reader continues the first

    def __iter__(self) -> Iterator[bytes]:
        return results.items(self._call, self._chunks)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return results.items_async(self._call, self._chunks)
