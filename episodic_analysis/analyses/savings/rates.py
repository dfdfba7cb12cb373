"""The list prices that a replay needs beyond those recorded: other sizes, and cheaper models."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from episodic_analysis.columnar import Rows
from episodic_analysis.tables.cost.price_list import find_listing
from episodic_analysis.tables.cost.prices import rates_of

RATES = ("input", "cache_read", "cache_write", "cache_write_1h", "output")
_V = r"\d[\d.-]*"
# A class of model, and the class below it, as patterns of genai-prices' ids.
_NEXT_CHEAPER = (
    (rf"claude-(fable|mythos)-{_V}", rf"claude-opus-{_V}"),
    (r"claude-.*opus.*", rf"claude-sonnet-{_V}"),
    (r"claude-.*sonnet.*", rf"claude-haiku-{_V}"),
    (rf"gpt-{_V}-astra", rf"gpt-{_V}-sol"),
    (rf"gpt-{_V}-sol", rf"gpt-{_V}-terra"),
    (rf"gpt-{_V}-terra", rf"gpt-{_V}-luna"),
    (rf"gpt-{_V}-pro", rf"gpt-{_V}"),
    (rf"gpt-{_V}o?(-codex)?", rf"gpt-{_V}o?-mini"),
    (rf"gpt-{_V}o?(-codex)?-mini", rf"gpt-{_V}-nano"),
    (rf"gemini-{_V}-pro(-preview)?", rf"gemini-{_V}-flash"),
    (rf"gemini-{_V}-flash(-preview)?", rf"gemini-{_V}-flash-lite"),
)


class PriceList(NamedTuple):
    """A model's `RATES` today. Each of `tiers` is a request size above which they are higher."""

    model: str
    tiers: np.ndarray
    rates: np.ndarray  # a row for each of `RATES`, and a column more than there are tiers
    context_window: float

    def at(self, sizes: np.ndarray) -> np.ndarray:
        return self.rates[:, np.searchsorted(self.tiers, sizes)]


def price_list(model: str) -> PriceList | None:
    listing = find_listing(model, None, {})
    if listing is None or listing.info is None:
        return None
    rate = listing.quote(datetime.now(UTC), None, None).rates.get("input_mtok")
    tiers = np.array([tier.start for tier in getattr(rate, "tiers", ())], float)
    sizes = np.append(0, tiers + 1)
    requests = Rows({"model": pa.array([model] * len(sizes))}, len(sizes))
    usd = rates_of(requests, np.full(len(sizes), np.nan), sizes, {}).usd
    rates = np.array([usd[name] for name in RATES])
    return PriceList(listing.id, tiers, rates, listing.info.context_window or np.inf)


def next_cheaper(model: str) -> PriceList | None:
    """The same maker's class below: its oldest version that is no older, or else its newest.

    >>> next_cheaper("claude-opus-4-5").model, next_cheaper("claude-haiku-4-5")
    ('claude-sonnet-4-5', None)
    """
    from genai_prices.data_snapshot import get_snapshot

    below = next((low for high, low in _NEXT_CHEAPER if re.fullmatch(high, model)), None)
    if below is None or (own := price_list(model)) is None:
        return None
    makers = [p for p in get_snapshot().providers if p.id in ("anthropic", "openai", "google")]
    names = {info.id for maker in makers for info in maker.models if not info.deprecated}
    by_version = sorted((name for name in names if re.fullmatch(below, name)), key=_version)
    no_older = [name for name in by_version if _version(name) >= _version(model)]
    lists = filter(None, map(price_list, [*no_older, *reversed(by_version)]))
    return next((other for other in lists if other.rates[0, 0] < own.rates[0, 0]), None)


def _version(model: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", model)]
