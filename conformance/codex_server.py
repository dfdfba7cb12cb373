"""A scripted server for OpenAI's Responses API, as Codex calls it."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from conformance.server import Charge, Json, Response, Server

# Dollars for a million tokens of input, cache reads, cache writes and output, by model and tier.
# They are written out here so that the ledger does not share our pricing code.
PRICES = {
    ("gpt-6.3-astra", None): (8, 0.4, 10, 40),
    ("gpt-6.3-astra", "priority"): (16, 0.8, 20, 80),
    ("gpt-6-sol", None): (2, 0.2, 2.5, 10),
    ("gpt-6-sol", "priority"): (4, 0.4, 5, 20),
    ("gpt-5.5", None): (5, 0.5, 0, 30),
    ("gpt-5.5", "priority"): (12.5, 1.25, 0, 75),
}


@dataclass
class Reply:
    """What the model answers to one request, and how each call in it must end."""

    items: list[Json] = field(default_factory=list)
    outcomes: list[tuple[str, str | None]] = field(default_factory=list)
    input_tokens: int = 1_000
    status: int = 200
    hangs: bool = False  # the stream stops before its usage, until the server closes


def say(text: str) -> Reply:
    content = [{"type": "output_text", "text": text}]
    return Reply([{"type": "message", "role": "assistant", "content": content}])


class CodexServer(Server):
    """Gives each agent its replies in order. After its last one, an agent is told "Done."."""

    def __init__(self) -> None:
        super().__init__()
        self.replies: dict[str, list[Reply]] = defaultdict(list)  # by `thread_source`
        self.compactions = 0
        self.is_hanging = threading.Event()
        self._closed = threading.Event()

    def respond(self, path: str, request: Json) -> Response:
        turn = json.loads(request["client_metadata"]["x-codex-turn-metadata"])
        if turn["request_kind"] == "compaction":
            reply = self._summary(request)
        else:
            replies = self.replies[turn["thread_source"]]
            reply = replies.pop(0) if replies else say("Done.")
        if reply.status != 200:
            error = {"message": "The scripted server refuses.", "type": "invalid_request_error"}
            return Response({"error": error}, status=reply.status)
        self.outcomes += reply.outcomes
        response: Json = {"id": f"resp_{len(self.requests)}"}
        if not reply.hangs:
            response["usage"] = self._charge(response["id"], request, reply)
        return Response(self._stream(response, reply))

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        super().__exit__(*exception)

    def _summary(self, request: Json) -> Reply:
        self.compactions += 1
        if request["input"][-1]["type"] == "compaction_trigger":
            return Reply([{"type": "compaction", "encrypted_content": "A summary."}])
        return say("A summary.")

    def _charge(self, response_id: str, request: Json, reply: Reply) -> Json:
        """Bill a request. Its counts differ from every other's, so that no errors cancel out."""
        model, number = request["model"], len(self.requests)
        prices = PRICES[model, request.get("service_tier")]
        read, output = 300 * number, 40 + number
        write = 70 * number if prices[2] else 0
        counts = (reply.input_tokens + number, read, write, output)
        cost = sum(count * price for count, price in zip(counts, prices, strict=True)) / 1e6
        self.charges.append(Charge(response_id, model, *counts, cost, request))
        return {
            "input_tokens": sum(counts) - output,
            "input_tokens_details": {"cached_tokens": read, "cache_write_tokens": write},
            "output_tokens": output,
            "output_tokens_details": {"reasoning_tokens": 10},
            "total_tokens": sum(counts),
        }

    def _stream(self, response: Json, reply: Reply) -> Iterator[Json]:
        yield {"type": "response.created", "response": {"id": response["id"]}}
        for number, item in enumerate(reply.items):
            call_id = {"call_id": f"{response['id']}_{number}"} if "name" in item else {}
            yield {"type": "response.output_item.done", "item": item | call_id}
        if reply.hangs:
            self.is_hanging.set()
            self._closed.wait()
        else:
            yield {"type": "response.completed", "response": response}
