"""The parts of an Inspect log that are read."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

Amount = Annotated[float, Meta(ge=0, le=10**12)]


class Part(Struct, gc=False):
    type: str = ""
    text: str = ""
    reasoning: str = ""
    summary: str | None = None
    redacted: bool = False  # the reasoning is encrypted
    tool_type: str | None = None  # of a tool that the provider ran


Content = str | list[Part]


class Error(Struct, gc=False):
    type: str | None = None
    message: str = ""
    traceback: str | None = None


class Call(Struct, gc=False):
    """A call as the model asked for it, or a `tool` event, which also has its result."""

    id: str | None = None
    function: str | None = None
    arguments: Any = None
    result: Content | Part | int | float | bool = ""
    error: Error | None = None  # shown to the model
    failed: bool | None = None  # the tool crashed
    pending: bool | None = None
    completed: str | None = None
    working_time: Amount | None = None


class Notes(Struct, gc=False):
    summary: Any = None  # true on a compaction's summary
    error: Any = None
    model_events: list[str] = []  # the requests that a compaction made


class Message(Struct, gc=False):
    id: str | None = None
    role: str = ""
    source: str | None = None
    content: Content = ""
    metadata: Notes | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | list[str] | None = None
    error: Error | None = None


class Choice(Struct, gc=False):
    message: Message = field(default_factory=Message)
    stop_reason: str = ""


class Output(Struct, gc=False):
    model: str = ""
    choices: list[Choice] = []
    usage: dict[str, Any] | None = None
    response_id: str | None = None


class Config(Struct, gc=False):
    batch: Any = None


class Request(Struct, gc=False):
    """A `model` event. Its input is written out, or is ranges of the sample's pool of messages."""

    model: str = ""
    input: list[Message] = []
    input_refs: list[tuple[int, int]] | None = None
    config: Config = field(default_factory=Config)
    output: Output = field(default_factory=Output)
    error: str | None = None
    cache: str | None = None
    utility: bool | None = None
    completed: str | None = None


class Detail(Struct, gc=False):
    """What the other events that are read add to an `Entry`."""

    id: str | None = None
    parent_id: str | None = None
    type: str | None = None
    name: str | None = None
    action: str | None = None
    source: str | None = None
    approver: str | None = None
    decision: str | None = None
    call: Call | None = None
    tokens_before: Amount | None = None
    tokens_after: Amount | None = None
    metadata: Notes | None = None


class Entry(Struct, gc=False):
    """What all events share. Other fields have one name and several meanings."""

    event: str = ""
    uuid: str | None = None
    span_id: str | None = None
    timestamp: str | None = None
    events: list[Raw] = []  # older logs nest them in tools and subtasks


class Score(Struct, gc=False):
    value: Any = None
    answer: str | None = None
    explanation: str | None = None


class Limit(Struct, gc=False):
    type: str = "custom"
    limit: Amount | None = None
    reason: str | None = None


class Pool(Struct, gc=False):
    messages: list[Message] = []


class Sample(Struct, gc=False):
    id: int | str | None = None
    epoch: int = 1
    uuid: str | None = None
    input: str | list[Message] = ""
    target: str | list[str] = ""
    scores: dict[str, Score] | None = None
    events: list[Raw] = []
    events_data: Pool | None = None
    message_pool: list[Message] = []  # before `events_data`
    attachments: dict[str, str] = {}
    started_at: str | None = None
    completed_at: str | None = None
    error: Error | None = None
    error_retries: list[Error] | None = None
    limit: Limit | None = None


class Task(Struct, gc=False):
    task: str = ""
    task_id: str = ""
    packages: dict[str, str] = {}


class Record(Sample, gc=False):
    """A member of a zip, which is the header or a sample, or a whole log in the JSON format."""

    eval: Task | None = None
    results: Any = None
    samples: list[Sample] | None = None
