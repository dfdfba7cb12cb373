"""A scripted server for Anthropic's Messages API."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from conformance.server import Charge, Json, Response, Server

MODEL = "claude-sonnet-4-5"
# Anthropic's list prices, in dollars per million tokens: input, cache read, cache write, output.
PRICES = {
    "claude-sonnet-4-5-20250929": (3, 0.3, 3.75, 15),
    "claude-haiku-4-5-20251001": (1, 0.1, 1.25, 5),
}


@dataclass
class Call:
    """A tool call for the model to make, and the outcome that it must have."""

    tool: str
    arguments: Json
    outcome: str | None = "ok"


@dataclass
class Reply:
    """The model says `text`, then makes `calls`."""

    text: str = ""
    calls: list[Call] = field(default_factory=list)
    cache_read_tokens: int = 2_000
    hang: bool = False  # stop in the middle of the reply, until the server closes


@dataclass
class Failure:
    """The API answers with an error, and bills nothing."""

    status: int
    kind: str
    lasting: bool = False  # answer every later request in the same way


class ClaudeServer(Server):
    """Serves the steps of a script in order. Once they are used up, the model says "Done."."""

    def __init__(self) -> None:
        super().__init__()
        self.script: list[Reply | Failure] = []
        self._default: Reply | Failure = Reply("Done.")
        self._closed = threading.Event()

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        super().__exit__(*exception)

    def respond(self, path: str, request: Json) -> Response:
        if "count_tokens" in path:
            return Response({"input_tokens": 100})
        step = self.script.pop(0) if self.script else self._default
        if isinstance(step, Failure):
            if step.lasting:
                self._default = step
            error = {"type": "error", "error": {"type": step.kind, "message": "Scripted failure"}}
            return Response(error, step.status, {"retry-after": "0"})
        charge = self._charge(step, request)
        self.outcomes += [(call.tool, call.outcome) for call in step.calls]
        request_id = charge.response_id.replace("msg_", "req_")
        return Response(self._stream(step, charge), headers={"request-id": request_id})

    def _charge(self, reply: Reply, request: Json) -> Charge:
        """Every request has other counts, so that a lost one can't hide behind a doubled one."""
        number = len(self.charges) + 1
        [model] = (name for name in PRICES if name.startswith(request["model"]))
        output_tokens = 1 if reply.hang else 50 + number
        counts = (10 * number, reply.cache_read_tokens + number, 300 + number, output_tokens)
        cost = sum(count * price for count, price in zip(counts, PRICES[model], strict=True)) / 1e6
        self.charges.append(Charge(f"msg_{number:024}", model, *counts, cost, request))
        return self.charges[-1]

    def _stream(self, reply: Reply, charge: Charge) -> Iterator[Json]:
        usage = {
            "input_tokens": charge.input_tokens,
            "cache_read_input_tokens": charge.cache_read_tokens,
            "cache_creation_input_tokens": charge.cache_write_tokens,
            "output_tokens": 1,  # as in the real API, the final count comes last
        }
        message: Json = {"id": charge.response_id, "type": "message", "role": "assistant"}
        message |= {"model": charge.model, "content": [], "stop_reason": None, "usage": usage}
        yield {"type": "message_start", "message": message}
        for index, (block, delta) in enumerate(_blocks(reply, charge.response_id)):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        if reply.hang:
            self._closed.wait()
            return
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if reply.calls else "end_turn"},
            "usage": {"output_tokens": charge.output_tokens},
        }
        yield {"type": "message_stop"}


def _blocks(reply: Reply, response_id: str) -> Iterator[tuple[Json, Json]]:
    """Each content block as it starts, and the delta that fills it."""
    if reply.text:
        yield {"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}
    for number, call in enumerate(reply.calls):
        call_id = response_id.replace("msg_", f"toolu_{number}")
        block = {"type": "tool_use", "id": call_id, "name": call.tool, "input": {}}
        yield block, {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
