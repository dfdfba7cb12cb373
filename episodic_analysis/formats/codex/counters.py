"""Codex logs a request's usage as a record, as a change in a running total, or as both."""

from dataclasses import dataclass
from operator import add
from typing import Any

from msgspec.structs import astuple

from episodic_analysis.formats.codex.lines import TokenCount
from episodic_analysis.schema import Event
from episodic_analysis.usage import read_usage

Counts = tuple[int, ...]
_NAMES = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")


@dataclass
class Usage:
    logged: dict[str, Any]
    key: str  # the same in each copy of the request; archives store it
    response_id: str | None = None
    is_repeat: bool = False  # the running total's form of the record before it
    may_be_earlier: bool = False  # a file's first total can repeat another file's last request


class UsageCounter:
    """Finds each request's usage once."""

    def __init__(self) -> None:
        self.total: Counts | None = None
        self.response_ids: set[str] = set()
        self._unmatched: tuple[str, Counts] | None = None  # usage seen in only one form so far

    def start_response(self) -> None:
        self._unmatched = None

    def read_record(self, response_id: str | None, logged: dict[str, Any]) -> Usage | None:
        if response_id in self.response_ids:
            return None
        if response_id:
            self.response_ids.add(response_id)
        counts = _counts(logged)
        if self._matches_other_form("record", counts):
            return None
        # A fork may copy only the running total, so the key is the total that this will lead to.
        total = tuple(map(add, self.total, counts)) if self.total else None
        return Usage(logged, f"{total or response_id}{counts}", response_id)

    def read_total(self, info: TokenCount) -> Usage | None:
        if info.total_token_usage is None:
            return None
        before, logged = self.total, info.last_token_usage or {}
        self.total = tuple([count or 0 for count in astuple(info.total_token_usage)])
        if self.total == before or not any(counts := _counts(logged)):
            return None
        return Usage(
            logged,
            f"{self.total}{counts}",
            is_repeat=self._matches_other_form("total", counts),
            may_be_earlier=before is None and self.total != counts,
        )

    def _matches_other_form(self, form: str, counts: Counts) -> bool:
        earlier = self._unmatched
        matches = earlier is not None and earlier[0] != form and earlier[1] == counts
        self._unmatched = None if matches else (form, counts)
        return matches


def set_usage(request: Event, logged: dict[str, Any], response_id: str | None) -> None:
    """Fill in a request's counts. Its `service_tier` comes as the thread's setting."""
    tier = request.service_tier
    request.response_id, request.service_tier = response_id or None, None
    request.cache_write_tokens = 0  # not logged before writes were billed
    for name, value in read_usage({"service_tier": tier} | logged, cache_in_input=True).items():
        setattr(request, name, value)


def _counts(logged: dict[str, Any]) -> Counts:
    texts = [str(logged.get(name)).removesuffix(".0") for name in _NAMES]
    return tuple([int(text) if text.isdecimal() and len(text) < 20 else 0 for text in texts])
