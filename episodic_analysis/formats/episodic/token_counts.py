"""Token counts: the format's own fields by column, and any other spelling through `usage`."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import EVENT_TYPES, Rows, choose, present, scatter
from episodic_analysis.formats.episodic.mapping import squash
from episodic_analysis.formats.episodic.picker import Picker
from episodic_analysis.readers import values
from episodic_analysis.schema import MODEL, TOKENS
from episodic_analysis.text.json_text import decode_json
from episodic_analysis.text.masking import mask
from episodic_analysis.usage import read_usage
from episodic_analysis.usage_fields import meaning_of

_COUNTS = (*TOKENS, "cache_write_1h_tokens")
_OWN_FIELDS = (*_COUNTS, "prompt_tokens", "cached_tokens")
# These match squashed keys.
_USAGE_OBJECT = re.compile(r"(payload\.)?(usage|usagemetadata|tokenusage|tokens)")
_USAGE_KEY = re.compile(rf"{_USAGE_OBJECT.pattern}(\..+)?|.+token(s|count)(details)?")


def read_counts(events: Rows, picker: Picker) -> None:
    """Set the four counts, which never overlap, and what else the usage says about the price."""
    own = {name: events[name] for name in _OWN_FIELDS if name in events}
    _separate_cached(events)
    others = picker.untaken(_is_usage_key, events.is_in("event", *MODEL))
    if not others:
        return
    counted = sum(np.nan_to_num(events.numbers(name)) for name in TOKENS)
    says_more = np.zeros(len(events), bool)
    for key, column in others.items():
        part = meaning_of(_inner_name(key)).part
        used = present(column)
        if _USAGE_OBJECT.fullmatch(squash(key)) or squash(key).endswith("details"):
            used = present(pc.if_else(pc.starts_with(column, "{"), True, None))
            says_more |= used
        elif part != "ignored":
            # Most logs add only a total that agrees, or zeros. Those rows need no second look.
            number = values.amounts(column).to_numpy(zero_copy_only=False)
            says_more |= used & (number != (counted if part == "total" else 0))
            used = used & (part != "unknown")
        else:
            continue
        picker.mark_taken(key, used)
    rows = np.flatnonzero(says_more)
    found = list(map(_read_row, _records(own, rows), _records(others, rows)))
    for name in {name for fields in found for name in fields}:
        column = pa.array([fields.get(name) for fields in found], EVENT_TYPES[name])
        column = scatter(column, rows, len(events))
        if name in _COUNTS:
            events[name] = pc.coalesce(column, events[name])
        else:
            events.fill(name, column)


def _is_usage_key(key: str) -> bool:
    return bool(_USAGE_KEY.fullmatch(squash(key)))


def _inner_name(key: str) -> str:
    """A key's path inside its usage object."""
    key = key.removeprefix("payload.")
    outer, _, inner = key.partition(".")
    return inner if inner and _USAGE_OBJECT.fullmatch(squash(outer)) else key


def _records(columns: dict[str, pa.Array], rows: np.ndarray) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = [{} for _ in rows]
    for name, column in columns.items():
        for record, value in zip(records, column.take(rows).to_pylist(), strict=True):
            if value is not None:
                record[name] = value
    return records


def _read_row(own: dict[str, Any], others: dict[str, str]) -> dict[str, Any]:
    usage: dict[str, Any] = {}
    for key, text in others.items():
        value = decode_json(text)
        if not _USAGE_OBJECT.fullmatch(squash(key)):
            usage[_inner_name(key)] = value
        elif isinstance(value, dict):
            usage |= value
    # This format's `input_tokens` leaves out its own two cache counts.
    has_cache = "cache_read_tokens" in own or (
        "cache_write_tokens" in own and "cached_tokens" not in own
    )
    is_apart = "input_tokens" in own and has_cache
    fields = read_usage(usage | own, cache_in_input=False if is_apart else None)
    if "cost_gap" in fields:
        fields["cost_gap"] = mask(fields["cost_gap"])
    return fields


def _separate_cached(events: Rows) -> None:
    """Take cached tokens out of an input count that includes them."""
    if "cached_tokens" in events:  # OpenAI's name, and its input count includes them
        inclusive = events.has("cached_tokens") & ~events.has("cache_read_tokens")
        events.fill("cache_read_tokens", events.drop("cached_tokens"))
        events["prompt_tokens"] = choose(
            inclusive & events.has("input_tokens"),
            events["input_tokens"],
            events["prompt_tokens"].cast(pa.int64()),
        )
        events["input_tokens"] = pc.if_else(inclusive, None, events["input_tokens"])
    if "prompt_tokens" in events:
        cached = sum(np.nan_to_num(events.numbers(name)) for name in TOKENS[1:3])
        whole = events.numbers("prompt_tokens")
        # A count smaller than its cached part was never meant to include it.
        uncached = np.where(whole >= cached, whole - cached, whole)
        events.fill("input_tokens", values.counts(pa.array(uncached)))
        events.drop("prompt_tokens")
