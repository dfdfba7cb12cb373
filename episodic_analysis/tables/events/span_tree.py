"""Drop the spans that repeat a request, a tool call or an error above or below them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from episodic_analysis.columnar import Rows
from episodic_analysis.schema import TOKENS

_MAX_DEPTH = 100
# Text is read from the log on demand, so a request points at the span that has it.
_TEXT_PLACE = ("file", "line", "part")
_PRICE_FIELDS = ("model", "provider", "service_tier", "speed", "inference_geo")
_FAILURE = ("is_error", "outcome", "error_type", "message", "signature", "http_status")


def without_spans(events: Rows) -> Rows:
    """Keep one event for each request and tool call, and drop the plain spans."""
    if "span_id" not in events:
        return events
    rows = np.flatnonzero(events.has("span_id"))
    tree = _Tree(events.take(rows))
    repeated_requests, request_pairs = tree.repeated_requests()
    repeated_tools, tool_pairs = tree.repeated_tools()

    kept, dropped = rows[np.array(request_pairs, int).reshape(-1, 2).T]
    for name in _PRICE_FIELDS:
        lacks = ~events.has(name)[kept]
        _copy(events, (name,), kept[lacks], dropped[lacks])
    lacks = events.is_true("has_text", False)[kept] & events.is_true("has_text")[dropped]
    _copy(events, _TEXT_PLACE, kept[lacks], dropped[lacks])

    # A client can report success for a call that its server reports as failed.
    kept, dropped = rows[np.array(tool_pairs, int).reshape(-1, 2).T]
    lacks = ~events.is_true("is_error")[kept] & events.is_true("is_error")[dropped]
    _copy(events, _FAILURE, kept[lacks], dropped[lacks])
    # A span without a name is the call's execution, which leaves out the wait for permission.
    unnamed = ~events.has("tool")[dropped]
    _copy(events, ("duration_ms",), kept[unnamed], dropped[unnamed])

    keep = ~events.is_in("event", "span")
    keep[rows[[*repeated_requests, *repeated_tools, *tree.repeated_errors()]]] = False
    return events.take(np.flatnonzero(keep))


def _copy(events: Rows, names: tuple[str, ...], to: np.ndarray, origin: np.ndarray) -> None:
    if len(to):
        source = np.arange(len(events))
        source[to] = origin
        for name in names:
            events[name] = events[name].take(source)


class _Tree:
    """The events that came from spans, by their row numbers."""

    def __init__(self, spans: Rows) -> None:
        self._spans = spans
        run = spans.codes("run_id").tolist()
        self._span = list(zip(run, spans["span_id"].to_pylist(), strict=True))
        parents = zip(run, spans["parent_span_id"].to_pylist(), strict=True)
        self._parent = {s: p for s, p in zip(self._span, parents, strict=True) if p[1]}
        self._requests = self._by_span("llm_call")
        self._tools = self._by_span("tool_call")

    def repeated_requests(self) -> tuple[set[int], list[tuple[int, int]]]:
        """Return the requests to drop, and (kept, dropped) pairs that are one request.

        The innermost span with usage is the request. Some frameworks nest a tool under the
        request that asked for it. Its usage leaves out the tool's, so the search stops there.
        """
        counts = [self._spans.numbers(name) for name in (*TOKENS, "cost_usd")]
        has_usage = (np.nansum(counts, axis=0) > 0).tolist()
        dropped: set[int] = set()
        above = {}
        for row in self._requests.values():
            above[row] = self._requests_above(row)
            for outer in above[row]:
                if has_usage[row] or not has_usage[outer]:
                    dropped.add(outer)
        below = defaultdict(list)
        for row, outers in above.items():
            if row not in dropped:
                for outer in outers:
                    below[outer].append(row)
        pairs = []
        for outer, inner in below.items():
            if outer not in dropped:  # it has usage, and the spans inside it have none
                dropped.update(inner)
            if len(inner) == 1:
                pairs.append((inner[0], outer) if outer in dropped else (outer, inner[0]))
        return dropped, pairs

    def repeated_tools(self) -> tuple[set[int], list[tuple[int, int]]]:
        """The same for tool calls. The outermost span is the call, as the agent made it."""
        names, ids = self._spans["tool"].to_pylist(), self._spans["call_id"].to_pylist()
        has_requests = {self._tool_above(row) for row in self._requests.values()}
        inside = defaultdict(list)
        for row in self._tools.values():
            outer = self._tool_above(row)
            if outer is None or not names[outer]:
                continue
            if not names[row]:
                inside[outer].append(row)
                continue
            # A client may put its server's name before the tool's.
            prefix = names[outer].removesuffix(names[row])
            same_name = prefix != names[outer] and prefix[-1:] in "_-./:"
            # A tool that runs an agent can reach itself again, and that is another call.
            if same_name and (outer not in has_requests or (ids[row] and ids[row] == ids[outer])):
                inside[outer].append(row)
        dropped = {row for rows in inside.values() for row in rows}
        return dropped, [(outer, rows[-1]) for outer, rows in inside.items()]  # the last attempt

    def repeated_errors(self) -> set[int]:
        """Return the errors that only pass on the message of a span inside them, in any file."""
        errors = self._by_span("error")
        if not errors:
            return set()
        messages = self._spans["message"].to_pylist()
        return {
            errors[span]
            for row in np.flatnonzero(self._spans.has("message")).tolist()
            for span in self._ancestors(row)
            if span in errors and messages[row] in (messages[errors[span]] or "")
        }

    def _by_span(self, event: str) -> dict[tuple[int, str], int]:
        rows = np.flatnonzero(self._spans.is_in("event", event)).tolist()
        return {self._span[row]: row for row in rows}

    def _ancestors(self, row: int) -> Iterator[tuple[int, str]]:
        span = self._span[row]
        seen = {span}
        while span in self._parent and len(seen) < _MAX_DEPTH:
            if (span := self._parent[span]) in seen:
                return
            seen.add(span)
            yield span

    def _requests_above(self, row: int) -> list[int]:
        found: list[int] = []
        if self._span[row] in self._tools:
            return found
        for span in self._ancestors(row):
            if span in self._requests:
                found.append(self._requests[span])
            if span in self._tools:
                break
        return found

    def _tool_above(self, row: int) -> int | None:
        return next((self._tools[s] for s in self._ancestors(row) if s in self._tools), None)
