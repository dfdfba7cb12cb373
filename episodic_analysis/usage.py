"""Read any producer's token usage into the fields of an `Event`.

The four counts never overlap: `input_tokens` leaves out the cache, and `output_tokens` includes
reasoning. What is not understood is named in `cost_gap`.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from episodic_analysis.usage_fields import (
    Meaning,
    input_includes_cache,
    meaning_of,
    output_includes_reasoning,
)

# A gap that starts with this affects only our estimate, so a logged cost closes it.
USAGE_GAP = "usage field "
# The gap of counts that add up several requests, when the sum is large enough to affect a price.
SUMMED_GAP = "only a sum of requests was logged"

_MAX_COUNT = 10**12
_MAX_DEPTH = 4
_MODES = ("service_tier", "speed", "inference_geo")
_STANDARD = frozenset(("", "standard", "default", "auto", "on_demand", "global", "not_available"))
_SEPARATE_ITERATIONS = ("compaction", "advisor_message")
_INCLUDED_ITERATIONS = ("message", None)


def read_usage(
    usage: Any, *, cache_in_input: bool | None = None, reasoning_in_output: bool | None = None
) -> dict[str, Any]:
    """Read a mapping or an SDK's object, nested or with dotted keys. Absent fields are left out.

    Pass the two options only where the format guarantees them. Otherwise a logged total decides,
    or failing that the spelling.

    >>> read_usage({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 80}})
    {'input_tokens': 20, 'cache_read_tokens': 80}
    >>> read_usage({"input_tokens": 5, "hologram_tokens": 7})
    {'input_tokens': 5, 'cost_gap': 'usage field hologram_tokens'}
    """
    parts: dict[str, Any] = {}
    sources: dict[str, Meaning] = {}
    unknown: list[str] = []
    _collect(_as_dict(usage), "", parts, sources, unknown)
    if "write_5m" in parts or "write_1h" in parts:
        by_lifetime = parts.get("write_5m", 0) + parts.get("write_1h", 0)
        if by_lifetime >= parts.get("write", 0):
            parts["write"] = by_lifetime
            sources.setdefault("write", sources.get("write_5m") or sources["write_1h"])
    if not _separate_counts(parts, sources, cache_in_input, reasoning_in_output):
        unknown.append(f"{sources['total'].path}, which is more than its parts")

    fields = {field: parts[part] for part, field in _FIELD_OF_PART if part in parts}
    if parts.get("cost"):  # 0 usually means that the producer had no price
        fields["cost_usd"] = parts["cost"]
    if "priority" in parts or "flex" in parts:
        fields["service_tier"] = "priority" if "priority" in parts else "flex"
    if unknown and "cost_usd" not in fields:
        fields["cost_gap"] = USAGE_GAP + min(unknown)[:100]
    return fields


_FIELD_OF_PART = (
    ("input", "input_tokens"),
    ("read", "cache_read_tokens"),
    ("write", "cache_write_tokens"),
    ("write_1h", "cache_write_1h_tokens"),
    ("output", "output_tokens"),
    ("searches", "web_searches"),
    ("service_tier", "service_tier"),
    ("speed", "speed"),
    ("inference_geo", "inference_geo"),
)


def extra_requests(usage: Any) -> list[dict[str, Any]]:
    """Read the requests that Anthropic lists under `iterations` and leaves out of the counts.

    Each is a model call of its own. It has a `model` only if that differs from the reply's.

    >>> extra_requests({"iterations": [{"type": "compaction", "input_tokens": 9}]})
    [{'input_tokens': 9}]
    """
    outer = _as_dict(usage)
    iterations = outer.get("iterations")
    requests = []
    for iteration in map(_as_dict, iterations if isinstance(iterations, list) else ()):
        if iteration.get("type") in _SEPARATE_ITERATIONS:
            modes = {key: outer.get(key) for key in ("service_tier", "inference_geo")}
            model = iteration.get("model")
            if not isinstance(model, str):
                modes["speed"] = outer.get("speed")
            fields = read_usage(modes | iteration, cache_in_input=False)
            requests.append(fields | {"model": model} if isinstance(model, str) else fields)
    return requests


def usage_in(reply: Any) -> Any:
    """Return the usage object of a provider's or a framework's reply, or None."""
    return _first(reply, "usage", "usage_metadata", "usageMetadata")


def read_reply(reply: Any) -> dict[str, Any]:
    """Read a whole reply: its usage, and the model and service tier that stand beside it.

    >>> read_reply({"model": "gpt-5", "service_tier": "flex", "usage": {"input_tokens": 9}})
    {'model': 'gpt-5', 'service_tier': 'flex', 'input_tokens': 9}
    """
    fields: dict[str, Any] = {}
    for holder in (_first(reply, "response_metadata", "provider_details"), reply):
        model = _first(holder, "model", "model_name", "model_version", "modelVersion")
        if isinstance(model, str):
            fields["model"] = model
        fields |= read_usage({"service_tier": _first(holder, "service_tier", "serviceTier")})
    usage = usage_in(reply)
    # pydantic-ai fills in zeros where the provider gave no counts.
    if not _first(usage, "unmeasured_requests"):
        fields |= read_usage(usage)
    if _first(usage, "cache_read_tokens") == 0:
        for name in ("cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens"):
            if fields.get(name) == 0:
                del fields[name]
    return fields


def _first(source: Any, *names: str) -> Any:
    for name in names:
        value = source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
        if value is not None:
            return value
    return None


def _as_dict(value: Any) -> dict[Any, Any]:
    if type(value) is dict:
        return value
    if isinstance(value, Mapping):
        return dict(value)
    # Pydantic keeps the fields that an SDK doesn't declare in `model_extra`.
    fields = getattr(value, "__dict__", {}) | (getattr(value, "model_extra", None) or {})
    return {name: field for name, field in fields.items() if not name.startswith("_")}


@lru_cache(maxsize=1024)
def _meanings(prefix: str, keys: tuple[Any, ...]) -> tuple[Meaning, ...]:
    """A log repeats the same few sets of keys, so each set is looked up once."""
    return tuple(meaning_of(f"{prefix}{key}") for key in keys)


def _collect(
    usage: dict[Any, Any],
    prefix: str,
    parts: dict[str, Any],
    sources: dict[str, Meaning],
    unknown: list[str],
) -> None:
    """Put each value in `parts`, and its spelling in `sources`. List the rest in `unknown`."""
    for meaning, value in zip(_meanings(prefix, tuple(usage)), usage.values(), strict=True):
        part = meaning.part
        if value is None or part == "ignored":
            continue
        if type(value) is not int or not 0 <= value <= _MAX_COUNT:
            if part == "iterations":
                unknown += _unknown_iterations(value)
                continue
            if isinstance(value, str) and part in _MODES:
                if (mode := value.lower()) not in _STANDARD:
                    parts[part] = mode.removeprefix("on_demand_")[:40]
                continue
            if type(value) is dict or not isinstance(value, str | int | float):
                if prefix.count(".") < _MAX_DEPTH:
                    _collect(_nested(value), f"{meaning.path}.", parts, sources, unknown)
                continue
            if part == "unknown" and isinstance(value, str | bool):
                continue
            if (value := _number(value, whole=part != "cost")) is None:
                unknown.append(meaning.path)
                continue
        if part == "unknown" or part in _MODES:
            if value:
                unknown.append(meaning.path)
        elif part not in parts or (value and (not parts[part] or meaning < sources[part])):
            parts[part], sources[part] = value, meaning


def _nested(value: Any) -> dict[Any, Any]:
    """Gemini and Bedrock divide a count in a list, whose items name themselves."""
    if type(value) is not list:
        return _as_dict(value)
    items = {}
    for item in map(_as_dict, value):
        name = item.get("modality") or item.get("ttl") or ""
        items[str(getattr(name, "value", name))] = item
    return items


def _number(value: str | float, whole: bool) -> float | None:
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    if isinstance(value, bool) or not 0 <= number <= _MAX_COUNT:
        return None
    if not whole:
        return number
    return int(number) if number.is_integer() else None


def _unknown_iterations(iterations: Any) -> list[str]:
    unknown = []
    for iteration in iterations if isinstance(iterations, list) else ():
        kind = _as_dict(iteration).get("type")
        if kind not in _INCLUDED_ITERATIONS and kind not in _SEPARATE_ITERATIONS:
            unknown.append(f"iterations.{kind}")
    return unknown


def _separate_counts(
    parts: dict[str, Any],
    sources: dict[str, Meaning],
    cache_in_input: bool | None,
    reasoning_in_output: bool | None,
) -> bool:
    """Take the cache out of input and put reasoning in output. Say if they reach the total."""
    logged_input, logged_output = parts.get("input", 0), parts.get("output", 0)
    cached = parts.get("read", 0) + parts.get("write", 0)
    reasoning, tool_input = parts.get("reasoning", 0), parts.get("tool_input", 0)
    has_total = parts.get("total") and "input" in parts and "output" in parts
    beyond = parts["total"] - logged_input - logged_output - tool_input if has_total else None

    # A part that is larger than its neighbour can't be inside it.
    if not cached or cached > logged_input:
        cache_in_input = False
    elif cache_in_input is None:
        cache_source = sources["read" if parts.get("read") else "write"]
        cache_in_input = input_includes_cache(sources["input"].path, cache_source.path)
        if (beyond in (0, reasoning)) != (beyond in (cached, cached + reasoning)):
            cache_in_input = beyond in (0, reasoning)
    if not reasoning or reasoning > logged_output:
        reasoning_in_output = False
    elif reasoning_in_output is None:
        reasoning_in_output = output_includes_reasoning(sources["output"].path)
        rest = beyond if cache_in_input or not beyond else beyond - cached
        if rest in (0, reasoning):
            reasoning_in_output = rest == 0

    if "input" in parts:
        parts["input"] += tool_input - cached if cache_in_input else tool_input
    if reasoning and not reasoning_in_output:
        parts["output"] = logged_output + reasoning
    return not has_total or parts["total"] <= parts["input"] + cached + parts["output"]
