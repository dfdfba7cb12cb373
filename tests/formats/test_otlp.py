import asyncio
import json
from base64 import b64encode

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.test import TestModel

import episodic_analysis as ea
from episodic_analysis.formats.otlp import traces
from episodic_analysis.schema import TOKENS
from tests.formats.test_chat import check_odd_values, read
from tests.logs import assert_same_tables, log_of, rows, write

TRACE = "ab" * 16
NOON = 1_780_315_200 * 10**9  # 2026-06-01
OPERATION = "gen_ai.operation.name"
KINDS = {str: "stringValue", int: "intValue", float: "doubleValue"}


def attributes(values):
    return [
        {"key": key, "value": value if isinstance(value, dict) else {KINDS[type(value)]: value}}
        for key, value in values.items()
    ]


def span(id, parent=None, values=None, **fields):
    """A span that starts `id` seconds after noon and takes 250 ms."""
    return {
        "traceId": TRACE,
        "spanId": f"{id:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": str(NOON + id * 10**9),
        "endTimeUnixNano": str(NOON + id * 10**9 + 250 * 10**6),
        "attributes": attributes(values or {}),
    } | fields


def usage(tokens, operation="chat"):
    return {OPERATION: operation, "gen_ai.usage.input_tokens": tokens}


def tool(name="search"):
    return {OPERATION: "execute_tool", "gen_ai.tool.name": name}


def failed(message):
    return {"status": {"code": 2, "message": message}}


def export(*spans):
    resource = {"attributes": attributes({"service.name": "shop"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}


def requests(folder, values, *columns):
    return rows(log_of(folder, export(span(1, None, values))).llm_calls, *columns)


def test_input_includes_the_cache(tmp_path):
    values = {"gen_ai.request.model": "gpt-5", "gen_ai.usage.cache_read.input_tokens": 8000}
    found = requests(tmp_path, usage(10_000) | values, "input_tokens", "cost_usd")
    assert found == [(2000, pytest.approx(0.0035))]


def test_an_input_smaller_than_the_cache_excludes_it(tmp_path):
    values = usage(1000) | {
        "gen_ai.request.model": "default",
        "gen_ai.response.model": "claude-sonnet-4-5",
        "gen_ai.usage.cache_read.input_tokens": 9000,
        "gen_ai.usage.output_tokens": 100,
    }
    assert requests(tmp_path, values, "input_tokens", "cost_usd") == [(1000, pytest.approx(0.0072))]


@pytest.mark.parametrize(
    ("prefix", "names"),
    [
        (
            "gen_ai.usage",
            "input_tokens cache_read.input_tokens cache_write.input_tokens output_tokens",
        ),
        (
            "gen_ai.usage",
            "prompt_tokens cache_read_input_tokens cache_creation.input_tokens completion_tokens",
        ),
        (
            "gen_ai.usage",
            "input_tokens cache_read_tokens cache_creation_input_tokens output_tokens",
        ),
        ("gen_ai.usage", "input_tokens cached_input_tokens cache_write_tokens output_tokens"),
        (
            "llm.token_count",
            "prompt prompt_details.cache_read prompt_details.cache_write completion",
        ),
        (
            "ai.usage",
            "inputTokens cachedInputTokens inputTokenDetails.cacheWriteTokens outputTokens",
        ),
    ],
)
def test_spellings_of_usage_are_never_added(tmp_path, prefix, names):
    values = {
        f"{prefix}.{name}": n for name, n in zip(names.split(), (100, 40, 20, 5), strict=True)
    }
    values |= {"ai.usage.promptTokens": 999, "ai.usage.completionTokens": 999}
    assert requests(tmp_path, values, *TOKENS) == [(40, 40, 20, 5)]


def test_integers_and_times_as_strings_or_numbers(tmp_path):
    values = usage({"intValue": "42"}) | {"gen_ai.usage.output_tokens": {"intValue": 7}}
    log = log_of(
        tmp_path,
        export(span(1, None, values), span(2, 1, tool(), endTimeUnixNano=NOON + 3 * 10**9)),
    )
    assert rows(log.llm_calls, "input_tokens", "output_tokens", "duration_ms") == [(42, 7, 250)]
    assert rows(log.tool_calls, "duration_ms") == [1000]


def test_a_bad_count_is_reported_and_its_span_stays(tmp_path):
    log = log_of(tmp_path, export(span(1, None, usage("many") | {"gen_ai.usage.output_tokens": 7})))
    assert rows(log.llm_calls, "input_tokens", "output_tokens") == [(None, 7)]
    assert rows(log.problems, "line", "code") == [(1, "bad_field")]


def test_a_parent_repeats_its_descendants_in_any_file(tmp_path):
    agent = write(tmp_path / "a.jsonl", export(span(1, None, usage(300, "invoke_agent"))))
    write(
        tmp_path / "b.jsonl",
        export(span(3, 2, usage(100)), span(4, 2, usage(200))),
        export(span(2, 1)),
    )
    assert rows(ea.load(tmp_path).llm_calls, "input_tokens") == [100, 200]
    assert rows(ea.load(agent).llm_calls, "input_tokens") == [300]


def test_a_request_does_not_repeat_what_its_tool_spent(tmp_path):
    spans = (
        span(1, None, usage(100)),
        span(2, 1, tool() | {"gen_ai.usage.input_tokens": 7}),
        span(3, 2, usage(7)),
    )
    assert rows(log_of(tmp_path, export(*spans)).llm_calls, "input_tokens") == [100, 7]


def test_a_child_with_zero_usage_hides_nothing(tmp_path):
    log = log_of(tmp_path, export(span(1, None, usage(100)), span(2, 1, usage(0))))
    assert rows(log.llm_calls, "input_tokens") == [100]


def test_a_span_counts_once_however_its_ids_and_file_are_written(tmp_path):
    spans = [span(0xFB, 1, usage(100)), span(0xFC, 1, tool())]

    def respelled(spell):
        return [s | {key: spell(s[key]) for key in ("traceId", "spanId")} for s in spans]

    write(tmp_path / "lines.jsonl", export(*spans), export(*spans))
    (tmp_path / "array.json").write_text(json.dumps([export(*respelled(str.upper))], indent=1))
    scopes = [{"spans": respelled(lambda id: b64encode(bytes.fromhex(id)).decode())}]
    tempo = {"batches": [{"instrumentationLibrarySpans": scopes}]}
    (tmp_path / "tempo.json").write_text(json.dumps(tempo, indent=1))
    log = ea.load(tmp_path)
    assert rows(log.files, "format") == ["otlp"] * 3
    assert rows(log.runs, "run_id", "llm_calls", "tool_calls", "ending") == [
        (TRACE, 1, 1, "cut_off")
    ]


def test_a_root_ends_its_run_but_does_not_prove_success(tmp_path):
    root = span(1, None, {"gen_ai.conversation.id": "c"}, endTimeUnixNano=NOON + 9 * 10**9)
    log = log_of(tmp_path, export(span(3, 1, tool()), span(2, 1, usage(5)), root))
    assert rows(log.events, "event") == ["run_start", "llm_call", "tool_call", "completion"]
    found = rows(log.runs, "status", "ending", "active_ms", "service", "conversation")
    assert found == [("unknown", "finished", 8000, "shop", "c")]


@pytest.mark.parametrize(
    ("values", "status", "is_error"),
    [
        ({}, {}, False),
        ({}, {"code": "STATUS_CODE_OK"}, False),
        ({}, {"code": 2}, True),
        ({}, {"code": "STATUS_CODE_ERROR"}, True),
        ({"error.type": "Timeout"}, {}, True),
    ],
)
def test_tool_status(tmp_path, values, status, is_error):
    log = log_of(tmp_path, export(span(2, 1, tool() | values, status=status)))
    assert rows(log.tool_calls, "is_error") == [is_error]
    assert log.errors.count().execute() == is_error


THROWN = [{"name": "exception", "attributes": attributes({"exception.type": "RateLimit"})}]
FAILURES = [
    span(1, **failed("agent stopped: slow down")),
    span(2, 1, **failed("slow down")),
    span(3, 2, {OPERATION: "chat"}, **failed("slow down")),
    span(4, 2, {OPERATION: "chat", "http.status_code": 429}, **failed("slow down"), events=THROWN),
]


def test_a_failure_is_counted_where_it_began(tmp_path):
    log = log_of(tmp_path, *map(export, FAILURES))
    errors = log.events.filter(log.events.event == "error")
    assert rows(errors, "line", "error_type", "http_status") == [
        (3, None, None),
        (4, "RateLimit", 429),
    ]
    assert rows(log.runs, "status") == ["failed"]


def test_a_failure_is_counted_once_over_several_files(tmp_path):
    for number, one in enumerate(FAILURES[:3]):
        write(tmp_path / f"{number}.jsonl", export(one))
    events = ea.load(tmp_path).events
    assert rows(events.filter(events.event == "error"), "file") == ["2.jsonl"]


def test_a_root_that_fails_with_its_request_ends_in_an_api_error(tmp_path):
    ending = {"endTimeUnixNano": NOON + 9 * 10**9}
    spans = span(2, 1, {OPERATION: "chat"}, **failed("down")), span(1, **failed("down"), **ending)
    assert rows(log_of(tmp_path, export(*spans)).runs, "ending") == ["api_error"]


def test_a_parent_with_a_failure_of_its_own_keeps_it():
    spans = span(3, 2, tool(), **failed("not found")), span(2, 1, **failed("out of turns"))
    assert [e.message for e in read(traces.READER, export(*spans)) if e.event == "error"] == [
        "out of turns"
    ]


OPENINFERENCE = [
    span(2, 1, {
        "openinference.span.kind": "LLM",
        "llm.model_name": "gpt-5",
        "llm.token_count.prompt": 100,
        "llm.cost.total": 0.5,
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": "Push it.",
        "llm.output_messages.0.message.content": "Pushing.",
    }),
    span(3, 1, {
        "openinference.span.kind": "TOOL",
        "tool.name": "bash",
        "input.value": '{"command": "git push"}',
        "output.value": "__REDACTED__",
    }),
]  # fmt: skip


def test_openinference(tmp_path):
    log = log_of(tmp_path, export(*OPENINFERENCE))
    assert rows(log.spend, "model", "cost_usd", "basis") == [("gpt-5", 0.5, "reported")]
    assert rows(log.tool_calls, "tool", "command", "truncated") == [("bash", "git push", True)]
    _, prompt, request, call = read(traces.READER, export(*OPENINFERENCE))
    assert (prompt.prompt, request.reply, call.result) == ("Push it.", "Pushing.", None)


NESTED = {
    "kvlistValue": {"values": attributes({"ids": {"arrayValue": {"values": [{"intValue": "1"}]}}})}
}


def test_structured_arguments_equal_their_json():
    spans = (
        span(n, 1, tool() | {"gen_ai.tool.call.arguments": args})
        for n, args in ((2, NESTED), (3, '{"ids":[1]}'))
    )
    _, first, second = read(traces.READER, export(*spans))
    assert (first.args, first.args_hash) == ({"ids": [1]}, second.args_hash)


def test_a_summary_of_parallel_calls_is_no_call(tmp_path):
    log = log_of(tmp_path, export(span(2, 1, tool()), span(3, 1, tool("(merged tools)"))))
    assert rows(log.tool_calls, "tool") == ["search"]


@pytest.mark.parametrize(
    ("values", "tokens"),
    [
        ({"langfuse.observation.usage_details": '{"input": 5, "output": 2}'}, (5, None, None, 2)),
        ({"input_tokens": 50, "cache_read_tokens": 9, "output_tokens": 2}, (50, 9, None, 2)),
        (usage(5, "embeddings"), (5, None, None, 0)),
        ({OPERATION: "chat"}, (None, None, None, None)),
    ],
)
def test_usage_in_other_places(tmp_path, values, tokens):
    log = log_of(tmp_path, export(span(1, None, values, name="claude_code.llm_request")))
    assert rows(log.llm_calls, *TOKENS) == [tokens]


ONE_HOUR = "anthropic.usage.cache_creation.ephemeral_1h_input_tokens"
SONNET = {"gen_ai.request.model": "claude-sonnet-4-5", "gen_ai.usage.output_tokens": 0}


@pytest.mark.parametrize(
    ("values", "cost", "complete"),
    [
        (usage(1000) | {ONE_HOUR: 1000}, 0.006, True),
        (usage(1000) | {"anthropic.response.service_tier": "batch"}, 0.0015, False),
        (usage(1000) | {"anthropic.usage.compaction.input_tokens": 9000}, 0.03, False),
        (usage(1000) | {"gen_ai.usage.hologram_tokens": 1}, 0.003, False),
        (usage(1_000_000, "invoke_agent"), 3, False),  # a sum gets no long-context price
    ],
)  # fmt: skip
def test_attributes_that_change_the_price(tmp_path, values, cost, complete):
    log = log_of(tmp_path, export(span(1, None, SONNET | values)))
    assert rows(log.runs, "cost_usd", "cost_complete") == [(pytest.approx(cost), complete)]


@pytest.mark.parametrize("outer", ["search", "shop_search"])
def test_a_client_and_a_server_span_are_one_call(tmp_path, outer):
    spans = span(2, 1, tool(outer)), span(3, 2), span(4, 3, tool(), **failed("no index"))
    log = log_of(tmp_path, export(*spans))
    assert rows(log.errors, "tool", "message") == [(outer, "no index")]
    assert rows(log.tool_calls, "tool", "is_error") == [(outer, True)]


def test_a_tool_can_call_another_tool_or_reach_itself_through_a_model(tmp_path):
    spans = (
        span(2, 1, tool("research")),
        span(3, 2, tool()),
        span(4, 3, usage(5)),
        span(5, 3, tool()),
    )
    assert rows(log_of(tmp_path, export(*spans)).tool_calls, "tool") == [
        "research",
        "search",
        "search",
    ]


def test_claude_codes_spans_of_a_call(tmp_path):
    def part(id, parent, name, values, **fields):
        return span(id, parent, values, name=f"claude_code.tool{name}", **fields)

    bash = {"tool_name": "Bash", "full_command": "git push"}
    spans = (
        part(2, 1, "", bash, endTimeUnixNano=NOON + 60 * 10**9),
        part(3, 2, ".blocked_on_user", {"decision": "accept"}),
        part(4, 2, ".execution", {"success": {"boolValue": False}, "error": "rejected"}),
        part(5, 1, "", bash),
        part(6, 5, ".blocked_on_user", {"decision": "reject"}),
    )
    calls = log_of(tmp_path, export(*spans)).tool_calls
    assert rows(calls, "command", "outcome") == [("git push", "failed"), ("git push", "refused")]
    assert rows(calls, "duration_ms")[0] == 250


@pytest.mark.parametrize(
    ("exception", "outcome"),
    [("langgraph.errors.GraphInterrupt", "paused"), ("CancelledError", "cancelled")],
)
def test_an_exception_that_steers_the_run_is_no_failure(tmp_path, exception, outcome):
    thrown = {
        "events": [{"name": "exception", "attributes": attributes({"exception.type": exception})}]
    }
    spans = (
        span(3, 2, tool(), **failed(""), **thrown),
        span(2, 1, **failed(f"{exception}: x")),
        span(1, **failed(exception)),
    )
    log = log_of(tmp_path, export(*spans))
    assert rows(log.tool_calls, "outcome") == [outcome]
    assert rows(log.runs, "status", "tool_errors") == [("unknown", 0)]
    assert "error" not in rows(log.events, "event")


@pytest.mark.parametrize(
    ("result", "is_error"),
    [
        ({"isError": True, "content": [{"type": "text", "text": "denied"}]}, True),
        ({"type": "tool", "data": {"status": "error", "tool_call_id": "c"}}, True),
        ({"isError": False}, False),
        ({"order": 7, "status": "error"}, False),
    ],
)
def test_a_result_that_flags_its_own_failure(tmp_path, result, is_error):
    values = tool() | {"gen_ai.tool.call.result": json.dumps(result)}
    assert rows(log_of(tmp_path, export(span(2, 1, values))).tool_calls, "is_error") == [is_error]


def parts(text, role=None):
    listed = [{"type": "text", "content": text}]
    return {"role": role, "parts": listed} if role else listed


def event(name, values):
    return {"name": name, "attributes": attributes(values)}


GEN_AI = {
    "gen_ai.system_instructions": json.dumps(parts("Be brief.")),
    "gen_ai.input.messages": json.dumps([parts("Go.", "user")]),
    "gen_ai.output.messages": json.dumps([parts("Done.", "assistant")]),
}
CONVERSATIONS = {
    "attributes": (GEN_AI, []),
    "one event": ({}, [event("gen_ai.client.inference.operation.details", GEN_AI)]),
    "an event for each message": ({}, [
        event("gen_ai.system.message", {"content": "Be brief."}),
        event("gen_ai.user.message", {"content": '[{"text": "Go."}]'}),
        event("gen_ai.choice", {"message": '[{"text": "Done."}]'}),
    ]),
    "OpenInference's parts": ({
        "llm.input_messages.0.message.role": "system",
        "llm.input_messages.0.message.content": "Be brief.",
        "llm.input_messages.1.message.role": "user",
        "llm.input_messages.1.message.contents.0.message_content.text": "Go.",
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.contents.0.message_content.text": "Done.",
    }, []),
}  # fmt: skip


@pytest.mark.parametrize(("values", "events"), CONVERSATIONS.values(), ids=CONVERSATIONS)
def test_the_conversation(tmp_path, values, events):
    log = log_of(tmp_path, export(span(2, 1, usage(5) | values, events=events)))
    messages = log.run(TRACE).replay().messages()
    assert [message["content"] for message in messages] == ["Be brief.", "Go.", "Done."]


def test_odd_values(tmp_path):
    nested = span(
        5, None, tool() | {"gen_ai.tool.call.arguments": NESTED, "gen_ai.tool.call.result": NESTED}
    )
    for one in (*OPENINFERENCE, FAILURES[3], nested, span(2, 1, usage(5) | GEN_AI)):
        check_odd_values(traces.READER, tmp_path, [export(one)])
    printed = TracerProvider().get_tracer("test").start_span("chat", attributes=usage(5))
    check_odd_values(traces.READER, tmp_path, [json.loads(printed.to_json())])


def run_an_agent(*exporters):
    provider = TracerProvider()
    for exporter in exporters:
        provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracing = [Instrumentation(InstrumentationSettings(tracer_provider=provider))]
    agent = Agent(TestModel(), capabilities=tracing)
    delegate = Agent(TestModel(custom_output_text="sunny"), capabilities=tracing)

    @agent.tool
    async def forecast(context, city: str) -> str:
        if not context.retry:
            raise ModelRetry("try again")
        return (await delegate.run(city, usage=context.usage)).output

    return asyncio.run(agent.run("Will it rain?"))  # run_sync leaves its event loop open


@pytest.mark.parametrize("chatter", ["", "Starting up\n"])
def test_the_console_exporter_gives_the_tables_of_an_otlp_export(tmp_path, chatter):
    memory, path = InMemorySpanExporter(), tmp_path / "console.log"
    with path.open("w") as out:
        console = ConsoleSpanExporter(out=out, formatter=lambda s: f"{chatter}{s.to_json()}\n")
        run_an_agent(memory, console)
    printed = ea.load(path)
    exported = log_of(tmp_path, MessageToDict(encode_spans(memory.get_finished_spans())))
    assert rows(printed.tool_calls, "is_error") == [True, False]
    # The console rounds times to microseconds.
    inexact = ("file", "line", "ts", "started_at", "ended_at", "duration_ms", "active_ms")
    assert_same_tables(printed, exported, ("runs", "spend", "tool_calls", "errors"), inexact)
    durations = [rows(log.llm_calls, "duration_ms") for log in (printed, exported)]
    assert durations[0] == pytest.approx(durations[1], abs=0.01)
    [run_id] = rows(printed.runs, "run_id")
    assert printed.run(run_id).replay().messages() == exported.run(run_id).replay().messages()


def test_a_pydantic_ai_agent(tmp_path):
    exporter = InMemorySpanExporter()
    result = run_an_agent(exporter)
    document = MessageToDict(encode_spans(exporter.get_finished_spans()))
    log, own = log_of(tmp_path, document), result.usage
    assert log.llm_calls.count().execute() == own.requests == 4
    assert log.spend.input_tokens.sum().execute() == own.input_tokens
    assert log.spend.output_tokens.sum().execute() == own.output_tokens
    assert rows(log.tool_calls, "tool", "is_error") == [("forecast", True), ("forecast", False)]
    assert rows(log.problems, "message") == []
    last = {event.event: event for event in read(traces.READER, document)}
    assert (last["user_message"].prompt, last["tool_call"].result) == ("Will it rain?", "sunny")
    assert result.output in [event.reply for event in read(traces.READER, document)]


@pytest.mark.parametrize("name", ["vercel.jsonl", "crewai.jsonl", "tempo-adk.json"])
def test_real_traces(corpus, name):
    log = ea.load(corpus / "otlp" / name)
    expected = json.loads((corpus / "expected.json").read_text())[f"otlp/{name}"]
    del expected["basis"]
    *inputs, output = (log.spend[name].sum().fill_null(0).execute() for name in TOKENS)
    found = {
        name: getattr(log, name).count().execute() for name in ("runs", "llm_calls", "tool_calls")
    }
    found |= {"input_tokens_with_cache": sum(inputs), "output_tokens": output}
    assert {key: found[key] for key in expected} == expected
    assert rows(log.problems, "message") == []


def test_sizes_quiet_faults_and_cut_off_replies(tmp_path):
    cut_off = {
        "gen_ai.response.finish_reasons": {"arrayValue": {"values": [{"stringValue": "length"}]}}
    }
    results = ["[]", '{"error": "no such order"}', "x" * 72]
    calls = [span(n, 1, tool() | {"gen_ai.tool.call.result": r}) for n, r in enumerate(results, 3)]
    first = usage(1000) | {"gen_ai.usage.output_tokens": 50}
    log = log_of(tmp_path, export(span(2, 1, first), *calls, span(6, 1, usage(1150) | cut_off)))
    assert rows(log.tool_calls, "empty", "reports_error") == [
        (True, None),
        (False, True),
        (False, None),
    ]
    assert rows(log.llm_calls, "abnormal_stop") == [None, "cut_off"]
    assert rows(log.context.filter(log.context.content == "tool result"), "tokens") == [2, 26, 72]
