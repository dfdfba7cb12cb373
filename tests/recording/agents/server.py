"""A scripted model on loopback, which speaks the three APIs and keeps a ledger of its tokens.

It shares no code with the package. Its reply depends on how many tool results a request holds.
"""

import gzip
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "made-up-key-without-a-known-shape"


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # (tool, arguments)
    thinking: str = ""
    stop: str = ""  # "length" or "refusal"


@dataclass
class Fault:
    """What to do to the next request."""

    status: int = 200
    drop_after: int | None = None  # close the connection after this many events
    error_after: int | None = None  # send an error event after this many
    pause: tuple | None = None  # after this many events, wait for this threading.Event
    compress: bool = False


def results_in(body):
    messages = body.get("messages") or body.get("input")
    items = [m for m in messages if isinstance(m, dict)]
    blocks = [b for m in items if isinstance(m.get("content"), list) for b in m["content"]]
    kinds = ("function_call_output", "tool_result")
    return sum(x.get("role") == "tool" or x.get("type") in kinds for x in items + blocks)


def halves(text):
    return [part for part in (text[: len(text) // 2], text[len(text) // 2 :]) if part]


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.number = 0
        self.play()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def play(self, *script, faults=()):
        """`script` has a Say, or a function from the request to one, for each turn."""
        self.script, self.faults, self.requests, self.ledger = script, list(faults), [], []

    def totals(self):
        """Uncached input, cache reads and output."""
        return tuple(map(sum, zip(*self.ledger, strict=True)))

    def say(self, body):
        left = results_in(body)
        for say in self.script:
            say = say(body) if callable(say) else say
            if left <= 0:
                break
            left -= len(say.calls)
        return say

    def handle_error(self, request, client_address):
        pass  # a client that hangs up


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with server.lock:
            server.requests.append(body)
            fault = server.faults.pop(0) if server.faults else Fault()
            server.number = n = server.number + 1
            tokens = (100 + n, 1000 + n, 10 + n)
            if fault.status == 200:
                server.ledger.append(tokens)
        if fault.status != 200:
            error = {"type": "overloaded_error", "message": f"Too busy for {KEY}"}
            return self.send_whole(fault, {"type": "error", "error": error})
        api = {"completions": chat, "responses": responses, "messages": messages}
        name = self.path.partition("?")[0].rpartition("/")[2]
        whole, events = api[name](body, server.say(body), n, *tokens)
        return (
            self.send_events(fault, events) if body.get("stream") else self.send_whole(fault, whole)
        )

    def start(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()

    def send_whole(self, fault, reply):
        data = json.dumps(reply).encode()
        headers = {"content-type": "application/json", "retry-after-ms": "1"}
        if fault.compress:
            data, headers["content-encoding"] = gzip.compress(data), "gzip"
        if fault.pause:
            fault.pause[1].wait(10)
        self.start(fault.status, headers | {"content-length": str(len(data))})
        self.wfile.write(data)

    def send_events(self, fault, events):
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        if fault.error_after is not None:
            error = {"type": "overloaded_error", "message": "Overloaded"}
            events = [*events[: fault.error_after], {"type": "error", "error": error}]
        for count, event in enumerate(events):
            if count == fault.drop_after:
                return
            if fault.pause and count == fault.pause[0]:
                assert fault.pause[1].wait(10)
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")


def calls_of(say, n):
    return [
        (f"call_{n}_{i}", tool, args if isinstance(args, str) else json.dumps(args))
        for i, (tool, args) in enumerate(say.calls)
    ]


def chat(body, say, n, fresh, cached, output):
    head = {"id": f"chatcmpl-{n}", "created": 1_780_000_000, "model": body["model"]}
    usage = {"prompt_tokens": fresh + cached, "completion_tokens": output}
    usage["total_tokens"] = fresh + cached + output
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    said = "refusal" if say.stop == "refusal" else "content"
    message = {"role": "assistant", "content": None} | {said: say.text or None}
    deltas = [{"role": "assistant", "content": ""}]
    if say.thinking:
        message["reasoning_content"] = say.thinking
        deltas += [{"reasoning_content": part} for part in halves(say.thinking)]
    deltas += [{said: part} for part in halves(say.text)]
    for index, (call_id, tool, args) in enumerate(calls_of(say, n)):
        call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": args}}
        message.setdefault("tool_calls", []).append(call)
        parts = [call | {"function": {"name": tool, "arguments": ""}}]
        parts += [{"function": {"arguments": part}} for part in halves(args)]
        deltas += [{"tool_calls": [part | {"index": index}]} for part in parts]
    finish = "length" if say.stop == "length" else "tool_calls" if say.calls else "stop"
    chunk = head | {"object": "chat.completion.chunk"}
    events = [
        chunk | {"choices": [{"index": 0, "delta": d, "finish_reason": None}]} for d in deltas
    ]
    events.append(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    return whole, [*events, "[DONE]"]


def messages(body, say, n, fresh, cached, output):
    blocks = []  # the whole block, how it starts, and its deltas
    if say.thinking:
        block = {"type": "thinking", "thinking": say.thinking, "signature": "c2lnbmVk"}
        deltas = [{"type": "thinking_delta", "thinking": part} for part in halves(say.thinking)]
        deltas.append({"type": "signature_delta", "signature": "c2lnbmVk"})
        blocks.append((block, {"thinking": "", "signature": ""}, deltas))
    if say.text:
        deltas = [{"type": "text_delta", "text": part} for part in halves(say.text)]
        blocks.append(({"type": "text", "text": say.text}, {"text": ""}, deltas))
    for call_id, tool, args in calls_of(say, n):
        block = {"type": "tool_use", "id": call_id, "name": tool, "input": json.loads(args)}
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in halves(args)]
        blocks.append((block, {"input": {}}, deltas))
    reasons = {"length": "max_tokens", "refusal": "refusal"}
    stop = reasons.get(say.stop, "tool_use" if say.calls else "end_turn")
    usage = {"input_tokens": fresh, "cache_read_input_tokens": cached, "output_tokens": output}
    whole = {"id": f"msg_{n}", "type": "message", "role": "assistant", "model": body["model"]}
    whole |= {"content": [block for block, _, _ in blocks], "usage": usage}
    whole |= {"stop_reason": stop, "stop_sequence": None}
    opening = whole | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
    for i, (block, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": i, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": i, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": i})
    ending = {"stop_reason": stop, "stop_sequence": None}
    events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": output}})
    return whole, [*events, {"type": "message_stop"}]


def responses(body, say, n, fresh, cached, output):
    items = []  # the whole item, how it starts, and its events
    if say.thinking:
        part = {"type": "summary_text", "text": say.thinking}
        item = {"type": "reasoning", "id": f"rs_{n}", "summary": [part]}
        steps = part_events("reasoning_summary_part", "reasoning_summary_text", part, "text")
        items.append((item, {"summary": []}, [step | {"summary_index": 0} for step in steps]))
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        if say.stop == "refusal":
            part = {"type": "refusal", "refusal": say.text}
        item = {"type": "message", "id": f"msg_{n}", "role": "assistant", "content": [part]}
        name = "refusal" if say.stop == "refusal" else "text"
        steps = part_events("content_part", part["type"], part, name)
        steps = [step | {"content_index": 0, "logprobs": []} for step in steps]
        items.append((item | {"status": "completed"}, {"content": []}, steps))
    for call_id, tool, args in calls_of(say, n):
        item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": tool}
        steps = [{"type": "function_call_arguments.delta", "delta": p} for p in halves(args)]
        steps.append({"type": "function_call_arguments.done", "arguments": args})
        items.append((item | {"arguments": args, "status": "completed"}, {"arguments": ""}, steps))
    usage = {"input_tokens": fresh + cached, "output_tokens": output}
    usage |= {"total_tokens": fresh + cached + output}
    usage["input_tokens_details"] = {"cached_tokens": cached}
    usage["output_tokens_details"] = {"reasoning_tokens": 2}
    whole = {"id": f"resp_{n}", "object": "response", "created_at": 1_780_000_000}
    whole |= {"model": body["model"], "tools": body.get("tools", []), "tool_choice": "auto"}
    whole |= {"instructions": body.get("instructions"), "parallel_tool_calls": True}
    whole |= {"reasoning": {"summary": "auto"}, "text": {"format": {"type": "text"}}}
    events = [{"type": "created", "response": whole | {"status": "in_progress", "output": []}}]
    whole |= {"status": "completed", "output": [item for item, _, _ in items], "usage": usage}
    if say.stop == "length":
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    for index, (item, empty, steps) in enumerate(items):
        steps = [step | {"item_id": item["id"]} for step in steps]
        steps = [{"type": "output_item.added", "item": item | empty}, *steps]
        steps.append({"type": "output_item.done", "item": item})
        events += [step | {"output_index": index} for step in steps]
    events.append({"type": whole["status"], "response": whole})
    return whole, [
        event | {"type": f"response.{event['type']}", "sequence_number": number}
        for number, event in enumerate(events)
    ]


def part_events(holder, kind, part, name):
    return [
        {"type": f"{holder}.added", "part": part | {name: ""}},
        *({"type": f"{kind}.delta", "delta": text} for text in halves(part[name])),
        {"type": f"{kind}.done", name: part[name]},
        {"type": f"{holder}.done", "part": part},
    ]
