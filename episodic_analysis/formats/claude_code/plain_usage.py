"""A fast path for the usage that nearly every response has: token counts at standard prices.

It gives what `usage.read_usage` would, in a fraction of the time. Any other key or value fails to
decode here, and is left to that function.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

_Count = Annotated[int, Meta(ge=0, le=10**9)]


class _Strict(Struct, gc=False, forbid_unknown_fields=True):
    pass


class _CacheWrites(_Strict):
    ephemeral_5m_input_tokens: _Count
    ephemeral_1h_input_tokens: _Count


class _ServerTools(_Strict):
    web_search_requests: _Count
    web_fetch_requests: _Count = 0


class _OutputDetails(_Strict):
    thinking_tokens: _Count


class _Iteration(Struct, gc=False):
    type: Literal["message"]


class _Usage(_Strict):
    input_tokens: _Count
    cache_read_input_tokens: _Count
    cache_creation_input_tokens: _Count
    output_tokens: _Count
    cache_creation: _CacheWrites | None = None
    server_tool_use: _ServerTools | None = None
    output_tokens_details: _OutputDetails | None = None
    iterations: list[_Iteration] | None = None
    service_tier: Literal["standard"] | None = None
    speed: Literal["standard"] | None = None
    inference_geo: Literal["", "global", "not_available"] | None = None
    fallback_credit: None = None


_decode = msgspec.json.Decoder(_Usage).decode


def read_plain_usage(data: Raw) -> dict[str, Any] | None:
    """Return the fields for an `Event`, or None if the usage holds anything unusual."""
    try:
        usage = _decode(data)
    except (ValueError, RecursionError):
        return None
    if (details := usage.output_tokens_details) and details.thinking_tokens > usage.output_tokens:
        return None
    fields = {
        "input_tokens": usage.input_tokens,
        "cache_read_tokens": usage.cache_read_input_tokens,
        "cache_write_tokens": usage.cache_creation_input_tokens,
        "output_tokens": usage.output_tokens,
    }
    if writes := usage.cache_creation:
        one_hour = fields["cache_write_1h_tokens"] = writes.ephemeral_1h_input_tokens
        if one_hour + writes.ephemeral_5m_input_tokens > usage.cache_creation_input_tokens:
            return None
    if usage.server_tool_use:
        fields["web_searches"] = usage.server_tool_use.web_search_requests
    return fields
