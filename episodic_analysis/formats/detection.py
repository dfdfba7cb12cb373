"""Which format a file is in, by its first records; and what to say when it is in none."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from episodic_analysis.formats import registry
from episodic_analysis.formats.episodic.mapping import Format, squash
from episodic_analysis.readers.lines import Block, LineReader
from episodic_analysis.readers.records import Source
from episodic_analysis.text.masking import mask

EPISODIC = "episodic"
READERS = {reader.name: reader for reader in registry.READERS}
FIRST_LINES = 200
_NOWHERE = Path()
_OBJECT = re.compile(rb'\{\s*"')

# Parts of a key's name that hint at one of our fields, best first.
_HINTS = {
    "event": ("eventtype", "eventname", "kind", "type", "event", "action", "op", "category", "msg"),
    "run_id": ("runid", "sessionid", "session", "traceid", "conversation", "thread", "job", "run"),
    "ts": ("timestamp", "time", "date", "when", "created"),
    "tool": ("toolname", "tool", "function", "name"),
    "duration_ms": ("durationms", "latencyms", "elapsedms", "ms"),
    "cost_usd": ("costusd", "cost", "usd"),
    "model": ("model",),
}


class Detector:
    def __init__(self, format: Format) -> None:
        self._names = format.event_names()
        self._event = set(format.paths("event"))
        self._context = {*format.paths("ts"), *format.paths("run_id")}
        self._mapped = "event" in format.fields

    def detect(self, block: Block, expected: bool) -> tuple[str | None, bool]:
        """Return the format (None if this is no log), and whether that is certain."""
        plausible = expected
        if expected or _OBJECT.search(block.data, 0, 2**16):
            for record in _first_records(block):
                for reader in READERS.values():
                    if reader.recognises(record):
                        return reader.name, True
                keys = {squash(key): value for key, value in _flat(record)}
                names = [keys[key] for key in self._event & keys.keys()]
                if any(isinstance(name, str) and squash(name) in self._names for name in names):
                    return EPISODIC, True
                # package.json has a "type" too, so an unknown name alone proves nothing.
                plausible |= bool(names and (self._mapped or self._context & keys.keys()))
        return EPISODIC if plausible else None, len(block.numbers) >= FIRST_LINES


def suggest_format(paths: list[str]) -> str:
    """Show the keys that some unreadable files hold, and a mapping to start from."""
    records = [
        dict(_flat(record))
        for path in paths[:20]
        for block in islice(LineReader(path).blocks(), 1)
        for record in _first_records(block)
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
    seen = Counter(r[fields["event"]] for r in records if _is_word(r.get(fields["event"])))
    events = {name: _our_event(name) for name, _ in seen.most_common(12)}
    toml = [f'{name} = "{path}"' for name, path in fields.items()]
    toml = ["[fields]", *toml, "[events]", *(f'"{a}" = "{b}"' for a, b in events.items())]
    return (
        f"Keys seen: {', '.join(keys)}\n\n"
        "Say which of them mean what. These are guesses to start from:\n\n"
        f"    ea.load(..., format=ea.Format(fields={fields}, events={events}))\n\n"
        "or, in a file for `episodic --format`:\n\n    " + "\n    ".join(toml)
    )


def _first_records(block: Block) -> Iterator[dict[str, Any]]:
    return Source(_NOWHERE, islice(block.lines(), FIRST_LINES)).records(dict[str, Any])


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < 3:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _is_word(value: Any) -> bool:
    is_short = isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w.:-]{0,30}", value)
    return bool(is_short) and mask(value) == value


def _our_event(theirs: str) -> str:
    name = theirs.lower()
    if "tool" in name:
        return "tool_response" if re.search("result|response|end|done", name) else "tool_call"
    return "llm_call" if re.search("llm|model|generation", name) else theirs
