"""A step's usage, and the totals that `final_metrics` adds to the steps."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from episodic_analysis.formats.atif.records import Metrics, Trajectory
from episodic_analysis.formats.session import if_counted
from episodic_analysis.schema import TOKENS, Event
from episodic_analysis.usage import read_usage

_AMOUNTS = (*TOKENS, "cost_usd")
_ROUNDING = 1e-6
# The standard has no field for cache writes, so each producer names its own in `extra`.
_WRITES = ("cache_creation_input_tokens", "cache_write_input_tokens", "cache_write_tokens")
_WRITE_KEYS = {prefix + key for key in _WRITES for prefix in ("", "total_")}
_PRICE_KEYS = {"cache_creation", "service_tier", "speed", "inference_geo", "server_tool_use"}
_USUAL = (None, "", "standard", {"web_search_requests": 0, "web_fetch_requests": 0})


def usage_of(metrics: Metrics | None, producer: str | None, writes: Any = None) -> dict[str, Any]:
    """Return nothing where no count or cost is above 0. `writes` stands in if none are logged."""
    if metrics is None:
        return {}
    extra = metrics.extra or {}
    usage = {
        "prompt_tokens": metrics.prompt_tokens,
        "completion_tokens": metrics.completion_tokens,
        "cached_tokens": metrics.cached_tokens,
        "cache_write_tokens": writes,
        "cost": metrics.cost_usd,
    }
    for key, value in extra.items():
        if key in _WRITE_KEYS:
            usage["cache_write_tokens"] = value
        elif key in _PRICE_KEYS and value not in _USUAL:
            usage[key] = value
    if producer == "opencode":  # its converter leaves cache writes and reasoning out of the counts
        usage["prompt_tokens"] = (metrics.prompt_tokens or 0) - (metrics.cached_tokens or 0)
        usage["reasoning_tokens"] = extra.get("reasoning_tokens")
    inclusive = producer != "opencode"
    fields = read_usage(usage, cache_in_input=inclusive, reasoning_in_output=inclusive)
    return if_counted(fields)


def totals_omit_subagents(parts: list[Trajectory]) -> bool:
    """Producers differ. A total that the agent's own steps account for can't hold its subagents."""
    final = parts[-1].final_metrics or Metrics()
    steps = [step.metrics for part in parts for step in part.own_steps() if step.metrics]
    if final.cost_usd:
        return final.cost_usd <= sum(step.cost_usd or 0 for step in steps) + _ROUNDING
    return (final.prompt_tokens or 0) <= sum(step.prompt_tokens or 0 for step in steps)


def total_of(trajectories: Iterable[Trajectory], events: list[Event]) -> tuple[Event, bool]:
    """Return the total of the trajectories that gave these events, and whether it exceeds them."""
    calls = [event for event in events if event.event == "llm_call"]
    summed = {name: sum(getattr(call, name) or 0 for call in calls) for name in _AMOUNTS}
    logged: Counter[str] = Counter()
    for trajectory in trajectories:
        writes = summed["cache_write_tokens"] or None
        usage = usage_of(trajectory.final_metrics, trajectory.agent.name, writes)
        logged.update({name: usage[name] for name in _AMOUNTS if name in usage})
    amounts: dict[str, Any] = {name: max(logged[name], summed[name]) or None for name in _AMOUNTS}
    exceeds = any(logged[name] > summed[name] + _ROUNDING for name in _AMOUNTS)
    return Event("usage_total", **amounts), exceeds
