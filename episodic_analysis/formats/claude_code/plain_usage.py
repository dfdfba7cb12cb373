"""A fast path for the usage that nearly every response has: token counts at standard prices.

It gives what `usage.read_usage` would, in a fraction of the time. Any other key or value fails to
decode here, and is left to that function.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from episodic_analysis.schema import Event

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


def set_plain_usage(request: Event, data: Raw) -> bool:
    """Set a request's counts and return True, unless the usage holds anything unusual."""
    try:
        usage = _decode(data)
    except (ValueError, RecursionError):
        return False
    if (details := usage.output_tokens_details) and details.thinking_tokens > usage.output_tokens:
        return False
    if writes := usage.cache_creation:
        one_hour = request.cache_write_1h_tokens = writes.ephemeral_1h_input_tokens
        if one_hour + writes.ephemeral_5m_input_tokens > usage.cache_creation_input_tokens:
            return False
    request.input_tokens = usage.input_tokens
    request.cache_read_tokens = usage.cache_read_input_tokens
    request.cache_write_tokens = usage.cache_creation_input_tokens
    request.output_tokens = usage.output_tokens
    if usage.server_tool_use:
        request.web_searches = usage.server_tool_use.web_search_requests
    return True
