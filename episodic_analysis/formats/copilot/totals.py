"""The totals that Copilot logs when it exits. No other line counts input tokens."""

from collections import Counter
from typing import Any

from episodic_analysis.formats.copilot.lines import Metrics
from episodic_analysis.schema import TOKENS, Event
from episodic_analysis.usage import read_usage

Counts = Counter[tuple[str, str]]  # by model, and then "requests" or one of TOKENS


class Totals:
    def __init__(self) -> None:
        self.requests: list[Event] = []  # since the latest shutdown
        self._latest: Counts = Counter()

    def read_shutdown(self, by_model: dict[str, Metrics]) -> list[Event]:
        """Return what each model used since the shutdown before."""
        counts: Counts = Counter()
        gaps = {}
        for model, metrics in by_model.items():
            usage = read_usage(metrics.usage, cache_in_input=True, reasoning_in_output=True)
            counts.update({(model, name): usage.get(name, 0) for name in TOKENS})
            counts[model, "requests"], gaps[model] = metrics.requests.count, usage.get("cost_gap")
        if not any(counts.values()):
            return []
        new = counts - self._latest if self._continues(counts) else counts
        for request in self.requests:
            if request.model is None:  # its output would count again in some model's total
                request.output_tokens = None
                request.model = next(iter(by_model)) if len(by_model) == 1 else None
        self._latest, self.requests = counts, []
        totals = []
        for model, gap in gaps.items():
            tokens: dict[str, Any] = {name: new[model, name] for name in TOKENS}
            if any(tokens.values()):
                totals.append(
                    Event("usage_total", model=model, cost_gap=gap, waited=True, **tokens)
                )
        return totals

    def _continues(self, counts: Counts) -> bool:
        """After a resume, some versions continue their counts and others start from zero.

        Take whichever agrees better with the requests that were logged in between.
        """
        output = sum(request.output_tokens or 0 for request in self.requests)
        for name, logged in (("requests", len(self.requests)), ("output_tokens", output)):
            before, now = _sum(self._latest, name), _sum(counts, name)
            if abs(now - before - logged) > abs(now - logged):
                return False
        return counts >= self._latest


def _sum(counts: Counts, name: str) -> int:
    return sum(count for (_, counted), count in counts.items() if counted == name)
