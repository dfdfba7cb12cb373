"""What recording costs: `python benchmarks/recorder.py`.

Events are timed beside `logging` with a JSON formatter; both hand each one to the operating system.
Requests are timed beside OpenInference's instrumentation, whose spans are batched and discarded.
The model is a mock transport. Rounds alternate between the contestants, and the best one counts.
"""

import argparse
import json
import logging
import tempfile
import time
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path

import httpx2
import openai
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

import episodic_analysis as ea

EVENTS, ROUNDS, KILOBYTES = 2000, 15, 10
FIELDS = {
    "model": "claude-sonnet-4-5",
    "input_tokens": 900,
    "output_tokens": 40,
    "duration_ms": 8.5,
}
# Real source code, so that the masking has something to look through.
SOURCE = Path(argparse.__file__).read_text() * 2
TEXT = SOURCE[20_000:][: KILOBYTES * 1000]
MESSAGES, REQUESTS, CHUNKS = 100, 20, 100  # each message is 1 KB


class JsonFormatter(logging.Formatter):
    def format(self, record):
        ts = datetime.fromtimestamp(record.created, UTC).isoformat()
        return json.dumps(
            {"ts": ts, "level": record.levelname, "event": record.msg, **record.fields}
        )


def microseconds(action):
    began = time.perf_counter()
    for _ in range(EVENTS):
        action()
    return (time.perf_counter() - began) / EVENTS * 1e6


def events_round(folder):
    logger, handler = logging.Logger("agent"), logging.FileHandler(folder / "logging.jsonl")
    handler.setFormatter(JsonFormatter())
    logger.addHandler(handler)
    extra = {"fields": {"run_id": "r1", "step_index": 1, "phase": "execute", "turn": 1, **FIELDS}}
    recorder = ea.Recorder(folder)
    with recorder.run("r1") as episode, episode.phase("execute"):
        tool = episode.tool(lambda path: "ok", name="read_file")
        figures = {
            "logging, JSON formatter": microseconds(lambda: logger.info("llm_call", extra=extra)),
            "skeleton event": microseconds(lambda: episode.llm_call(**FIELDS)),
            "event with detail": microseconds(lambda: episode.llm_call(**FIELDS, reply=TEXT)),
            "wrapped tool call": microseconds(lambda: tool("a.py")),
        }
    handler.close()
    assert recorder.faults == 0
    return figures


def time_events():
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            rounds.append(events_round(Path(folder)))
    best = {name: min(figures[name] for figures in rounds) for name in rounds[0]}
    skeleton = best["skeleton event"]
    best["detail, per kilobyte"] = (best.pop("event with detail") - skeleton) / KILOBYTES
    for name, figure in best.items():
        print(f"{name:<26}{figure:6.1f} µs")
    print(f"A skeleton event is {best['logging, JSON formatter'] / skeleton:.1f} times as fast.")


HEAD = {"id": "chatcmpl-1", "created": 1, "model": "gpt-5"}
USAGE = {"prompt_tokens": 25_000, "completion_tokens": 100, "total_tokens": 25_100}
ANSWER = {"role": "assistant", "content": "word " * CHUNKS}
CHOICE = {"index": 0, "message": ANSWER, "finish_reason": "stop"}
WHOLE = json.dumps(HEAD | {"object": "chat.completion", "choices": [CHOICE], "usage": USAGE})
DELTAS = [{"index": 0, "delta": {"content": "word "}}] * CHUNKS
EVENTS_SENT = [HEAD | {"choices": [delta]} for delta in DELTAS]
EVENTS_SENT += [HEAD | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}]
EVENTS_SENT += [HEAD | {"choices": [], "usage": USAGE}]
STREAM = [f"data: {json.dumps(event)}\n\n".encode() for event in EVENTS_SENT]


def mock_client(stream):
    def respond(request):
        kind = "text/event-stream" if stream else "application/json"
        body = iter(STREAM if stream else [WHOLE.encode()])
        return httpx2.Response(200, headers={"content-type": kind}, content=body)

    return httpx2.Client(transport=httpx2.MockTransport(respond))


def conversations(count=REQUESTS + 1, first=MESSAGES, roles=("user",)):
    """A history that starts at 100 KB, and gains a reply and 1 KB for each request."""

    def message(number, role="user"):
        return {"role": role, "content": f"{time.time_ns()} {SOURCE[number * 1000 :][:1000]}"}

    messages = [message(number, roles[number % len(roles)]) for number in range(first)]
    for number in range(count):
        yield messages
        messages = [*messages, ANSWER, message(number % 150)]


class Discard(SpanExporter):
    def export(self, spans):
        return SpanExportResult.SUCCESS


@contextmanager
def recorded():
    with tempfile.TemporaryDirectory() as folder:
        recorder = ea.Recorder(folder)
        with recorder.run("r1"):
            yield
        assert recorder.faults == 0
        assert Path(folder, "r1.jsonl").read_text().count('"output_tokens":100') == REQUESTS + 1


@contextmanager
def traced():
    # With the default limit of 128 attributes, a span would drop most of the messages.
    provider = TracerProvider(span_limits=SpanLimits(max_span_attributes=SpanLimits.UNSET))
    provider.add_span_processor(BatchSpanProcessor(Discard()))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    yield
    OpenAIInstrumentor().uninstrument()
    provider.shutdown()


def added_ms(send, contestants, roles=("user",)):
    """For each contestant, the CPU time that it adds to a run's first request and to later ones."""
    contestants = {"plain": nullcontext} | contestants
    best = dict.fromkeys(contestants, (float("inf"),) * 2)
    for _ in range(ROUNDS):
        for name, watching in contestants.items():
            times = []
            with watching():
                for messages in list(conversations(roles=roles)):
                    began = time.process_time()
                    send(messages)
                    times.append((time.process_time() - began) * 1000)
            found = times[0], sum(times[1:]) / REQUESTS
            best[name] = tuple(map(min, best[name], found))
    plain = best.pop("plain")
    return {name: (first - plain[0], later - plain[1]) for name, (first, later) in best.items()}


def time_requests(stream):
    options = {"model": "gpt-5", "stream": stream}
    with mock_client(stream) as http:
        client = openai.OpenAI(api_key="none", base_url="http://mock", http_client=http)

        def post(messages):
            http.post("http://mock/chat/completions", json=options | {"messages": messages})

        def create(messages):
            reply = client.chat.completions.create(messages=messages, **options)
            assert len(list(reply) if stream else reply.choices) == (CHUNKS + 2 if stream else 1)

        figures = added_ms(post, {"Recorder, HTTP client alone": recorded})
        figures |= added_ms(create, {"Recorder, SDK": recorded, "OpenInference, SDK": traced})
        # Above, each of the first 100 messages is the user's, and so is an event of its own.
        in_a_chat = {"Recorder, SDK, chat": recorded, "OpenInference, SDK, chat": traced}
        figures |= added_ms(create, in_a_chat, roles=("assistant", "user"))
    reply = f"in {CHUNKS} chunks" if stream else "whole"
    print(f"\nAdded to a request with 100 KB of history, {reply}:")
    for name, (first, later) in figures.items():
        print(f"{name:<30}{later:6.2f} ms; {first:6.2f} ms when all of it is new")
    share = figures["Recorder, SDK"][1] / figures["OpenInference, SDK"][1]
    print(f"The Recorder adds {share:.0%} of what OpenInference does.")


def measure_detail():
    print("\nRequests  conversation   all prompts        detail")
    for count in (25, 100, 400):
        with tempfile.TemporaryDirectory() as folder, mock_client(stream=False) as http:
            sizes = []
            with ea.Recorder(folder).run("r1"):
                for messages in conversations(count, first=1):
                    body = {"model": "gpt-5", "messages": messages}
                    sizes.append(
                        len(http.post("http://mock/chat/completions", json=body).request.content)
                    )
            detail = Path(folder, "detail", "r1.detail.jsonl").stat().st_size
        kilobytes = (f"{size / 1000:10,.0f} KB" for size in (sizes[-1], sum(sizes), detail))
        print(f"{count:8}", *kilobytes)


if __name__ == "__main__":
    time_events()
    ea.instrument()
    time_requests(stream=False)
    time_requests(stream=True)
    measure_detail()
