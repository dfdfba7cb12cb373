"""What to say about a log that no format reads: who wrote it, and a `Format` to start from."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any

from episodic_analysis.formats.episodic.mapping import flatten, squash
from episodic_analysis.readers.lines import LineReader
from episodic_analysis.readers.records import first_records
from episodic_analysis.schema import EVENTS
from episodic_analysis.text.masking import mask

Record = dict[str, Any]

# Producers that are known by one of their first records. Adding a format for one replaces its line.
_PRODUCERS: dict[str, Callable[[Record], bool]] = {
    "`opencode run --format json`": lambda r: str(r.get("sessionID")).startswith("ses_"),
    "Langfuse's API": lambda r: "observations" in r and "htmlPath" in r,
    "Inspect (a log without samples)": lambda r: isinstance(r.get("eval"), dict) and "plan" in r,
}
# Endings of a key's name that hint at one of our fields, best first.
_HINTS = {
    "event": ("eventtype", "eventname", "kind", "type", "event", "action", "op", "category", "msg"),
    "run_id": ("runid", "sessionid", "session", "traceid", "conversation", "thread", "job", "run"),
    "ts": ("timestamp", "time", "date", "when", "created"),
    "tool": ("toolname", "tool", "function", "name"),
    "duration_ms": ("durationms", "latencyms", "elapsedms", "ms"),
    "cost_usd": ("costusd", "cost", "usd"),
    "model": ("model",),
    "input_tokens": ("inputtokens", "tokensin"),
    "output_tokens": ("outputtokens", "tokensout"),
}
_END = re.compile("result|response|reply|output|end|done|complet|finish")
_PART = re.compile("delta|chunk|token|stream|progress|retry|error|fail")


def producer_of(record: Record) -> str | None:
    return next((name for name, wrote in _PRODUCERS.items() if wrote(record)), None)


def suggest_format(paths: list[str]) -> str:
    """Show the keys that some unreadable files hold, and a mapping to start from."""
    records = [
        dict(flatten(record))
        for path in paths[:20]
        for block in islice(LineReader(path).blocks(), 1)
        for record in first_records(block)
    ]
    counts = Counter(mask(key) for record in records for key in record if key.isprintable())
    if not counts:
        return (
            "They hold no JSON objects. A log has one JSON object a line, or a JSON array of them."
        )
    keys = [key for key, _ in counts.most_common(40)]
    fields: dict[str, str] = {}
    for name, hints in _HINTS.items():
        likely = (k for hint in hints for k in keys if squash(k.rpartition(".")[2]).endswith(hint))
        if guess := next((key for key in likely if key not in fields.values()), None):
            fields[name] = guess
    words = [key for key in keys if any(_is_word(record.get(key)) for record in records)]
    fields = {"event": next(iter(words), "=tool_call")} | fields
    events = _guess_events(
        [r for r in records if _is_word(r.get(fields["event"]))], fields["event"]
    )
    toml = ["[fields]"] + [f'{name} = "{path}"' for name, path in fields.items()]
    toml += ["[events]"] + [f'"{theirs}" = "{ours}"' for theirs, ours in events.items()]
    return (
        f"Keys seen: {', '.join(keys)}\n\n"
        "Say which of them mean what. These are guesses to start from:\n\n"
        f"    ea.load(..., format=ea.Format(fields={fields}, events={events}))\n\n"
        "or, in a file for `episodic --format`:\n\n    " + "\n    ".join(toml)
    )


def _guess_events(records: list[Record], key: str) -> dict[str, str]:
    """Where a log has several events for one call, only one of them may count as the call."""
    names = [name for name, _ in Counter(record[key] for record in records).most_common(12)]
    with_usage = {r[key] for r in records if any(re.search("(?i)tokens|cost", k) for k in r)}
    ours = {squash(name) for name in EVENTS}
    events = {name: name for name in names}

    of_model = [name for name in names if re.search("llm|model|generation", name.lower())]
    if of_model:
        # The event that ends a request has its usage.
        call = max(of_model, key=lambda n: (n in with_usage, not _is(_PART, n), _is(_END, n)))
        events |= {name: "llm_request" for name in of_model if squash(name) in ours}
        events[call] = "llm_call"
    of_tool = [n for n in names if "tool" in n.lower() and n not in of_model and not _is(_PART, n)]
    starts = [name for name in of_tool if not _is(_END, name)]
    ends = [name for name in of_tool if _is(_END, name)]
    for candidates, event in ((starts, "tool_call"), (ends, "tool_response")):
        if candidates:
            events[max(candidates, key=lambda name: squash(name) in ours)] = event
    return events


def _is(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.search(name.lower()))


def _is_word(value: Any) -> bool:
    is_short = isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w.:-]{0,30}", value)
    return bool(is_short) and mask(value) == value
