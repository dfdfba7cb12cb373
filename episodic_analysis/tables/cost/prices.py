"""What each model request costs, by genai-prices' rates for its date or by the user's own."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from episodic_analysis.columnar import NAME, Rows, first_seen
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.tables.cost.price_list import Listing, Prices, Quote, find_listing

# Each rate's name in genai-prices, then the rates to use where a model lacks it.
_RATES = {
    "input": ("input_mtok",),
    "cache_read": ("cache_read_mtok", "input_mtok"),
    "cache_write": ("cache_write_mtok", "input_mtok"),
    "cache_write_1h": ("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
    "output": ("output_mtok",),
    "web_search": ("web_searches_kcount",),
    "request": ("requests_kcount",),
}
PER_TOKEN = tuple(_RATES)[:5]
_US_ONLY_SURCHARGE = 1.1  # Anthropic's, which genai-prices does not list
_HALF_HOUR_US = 1800e6  # off-peak prices start and end on half hours


class _Kind(NamedTuple):
    """The fields of a request that choose its price list."""

    model: str | None
    provider: str | None
    service_tier: str | None
    speed: str | None
    inference_geo: str | None


@dataclass
class Rates:
    """Dollars per unit for each request; NaN where its model has no price."""

    usd: dict[str, np.ndarray]
    priced_as: pa.Array
    gaps: dict[str, np.ndarray]  # each missing price, and the requests that needed it


def checked(prices: Prices | None) -> dict[str, dict[str, float]]:
    """Validate the user's prices, in dollars a million tokens.

    >>> checked({"acme-1": {"input": 3, "output_mtok": 15}})
    {'acme-1': {'input_mtok': 3.0, 'output_mtok': 15.0}}
    """
    example = 'prices={"my-model": {"input": 3, "output": 15}}, in dollars a million tokens'
    try:
        found = {
            model.lower(): {f"{k.removesuffix('_mtok')}_mtok": float(v) for k, v in rates.items()}
            for model, rates in (prices or {}).items()
        }
    except (AttributeError, TypeError, ValueError):
        raise EpisodicError(f"Give {example}.") from None
    allowed = {f"{name}_mtok" for name in PER_TOKEN}
    for model, rates in found.items():
        usable = all(0 <= rate < np.inf for rate in rates.values())
        if not (usable and {"input_mtok", "output_mtok"} <= rates.keys() <= allowed):
            raise EpisodicError(
                f"The price of {model} needs input and output, and may have "
                f"{', '.join(PER_TOKEN[1:4])}. Give {example}."
            )
    return found


def rates_of(requests: Rows, time: np.ndarray, context: np.ndarray, prices: Prices) -> Rates:
    """Look up each request's rates. `context`, its whole input, decides a long-context tier."""
    usd = {name: np.full(len(requests), np.nan) for name in _RATES}
    gaps: dict[str, np.ndarray] = {}
    kind = first_seen(*(requests.codes(name) for name in _Kind._fields))
    order = np.argsort(kind.astype(np.min_scalar_type(kind.max(initial=0))), kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(kind)))[:-1]
    examples = requests.take(np.array([rows[0] for rows in groups], int))
    kinds = map(_Kind, *(examples[name].to_pylist() for name in _Kind._fields))
    searched = requests.numbers("web_searches") > 0

    def add_gap(text: str, rows: np.ndarray) -> None:
        gaps[text] = np.append(gaps.get(text, rows[:0]), rows)

    priced_as: list[str | None] = []
    for rows, one in zip(groups, kinds, strict=True):
        listing = find_listing(one.model, one.provider, prices) if one.model else None
        priced_as.append(listing.id if listing else None)
        if listing is None:
            continue
        surcharge = _region_surcharge(listing.id, one.inference_geo)
        if surcharge is None:
            add_gap(f"no price for region {one.inference_geo}", rows)
        for at, quote in _by_period(listing, one, rows, time):
            if quote.gap:
                add_gap(quote.gap, at)
            if "input_mtok" not in quote.rates and "output_mtok" not in quote.rates:
                continue  # a model with an empty price list is unpriced, not free
            if "web_searches_kcount" not in quote.rates and searched[at].any():
                add_gap(f"no price for web searches on {listing.id}", at[searched[at]])
            for rate, keys in _RATES.items():
                value = next((quote.rates[key] for key in keys if key in quote.rates), 0)
                scale = (surcharge or 1) / 1e6 if rate in PER_TOKEN else 1 / 1e3
                usd[rate][at] = _tiered(value, context, at) * scale
    return Rates(usd, pa.array(priced_as, NAME).take(kind), gaps)


def _region_surcharge(model: str, region: str | None) -> float | None:
    if region is None:
        return 1
    return _US_ONLY_SURCHARGE if region == "us" and "claude" in model else None


def _by_period(
    listing: Listing, kind: _Kind, rows: np.ndarray, time: np.ndarray
) -> list[tuple[np.ndarray, Quote]]:
    """Divide some requests by the price that held at their time."""
    now = datetime.now(UTC)
    if not (listing.changes_over_time or kind.service_tier or kind.speed):
        return [(rows, listing.quote(now, None, None))]
    halves = np.nan_to_num(time[rows], nan=now.timestamp() * 1e6) // _HALF_HOUR_US
    distinct, each = np.unique(halves, return_inverse=True)
    quotes: list[Quote] = []
    which = []
    for half in distinct:
        moment = datetime.fromtimestamp(half * _HALF_HOUR_US / 1e6, UTC)
        quote = listing.quote(moment, kind.service_tier, kind.speed)
        if quote not in quotes:
            quotes.append(quote)
        which.append(quotes.index(quote))
    quote_of_row = np.array(which)[each]
    return [(rows[quote_of_row == i], quote) for i, quote in enumerate(quotes)]


def _tiered(value: Any, context: np.ndarray, rows: np.ndarray) -> Any:
    if not hasattr(value, "tiers"):
        return float(value)
    prices = np.array([value.base, *(tier.price for tier in value.tiers)], float)
    return prices[np.searchsorted([tier.start for tier in value.tiers], context[rows])]
