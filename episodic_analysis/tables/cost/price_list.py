"""Find a model's prices, in genai-prices or in the user's own list."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Prices = Mapping[str, Mapping[str, float]]

_BEDROCK = re.compile(r"([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere|openai|qwen|deepseek)\.")
_STANDARD = (None, "standard", "default", "auto")
_DISCOUNTED = ("batch", "flex")


class Quote(NamedTuple):
    """Rates under genai-prices' names, and why they may not be the ones that were billed."""

    rates: dict[str, Any]
    gap: str | None = None


@dataclass
class Listing:
    """A model's prices. The user's own come first."""

    id: str
    name: str  # as it was logged, in lower case
    own: Prices
    info: "ModelInfo | None" = None
    has_modes: bool = True  # false for a reseller that is only known to match standard prices

    @property
    def changes_over_time(self) -> bool:
        return self.info is not None and isinstance(self.info.prices, list)

    def quote(self, moment: datetime, service_tier: str | None, speed: str | None) -> Quote:
        """Return the rates of a request at this time, tier and speed."""
        modes = {}
        if service_tier not in _STANDARD:
            modes["processing" if service_tier == "batch" else "service_tier"] = str(service_tier)
        if speed not in _STANDARD:
            modes["speed"] = str(speed)
        if own := self._own_rates(*modes.values()):
            return Quote(own)
        gap = f"no price for {' '.join([self.id, *modes.values()])}"
        if not self._own_rates():
            if (start := self._start_of(modes, moment)) == moment:
                return Quote(self._list_rates(moment, modes))
            if start is not None:
                return Quote(self._list_rates(start, modes), f"{gap} before {start.date()}")
        # The standard price is a lower bound, except for a discount.
        if service_tier in _DISCOUNTED:
            return Quote({}, gap)
        return Quote(self._own_rates() or self._list_rates(moment, {}), gap)

    def _own_rates(self, *modes: str) -> dict[str, Any]:
        for name in (self.name, self.id.lower()):
            if rates := self.own.get(" ".join([name, *modes])):
                return dict(rates)
        return {}

    def _list_rates(self, moment: datetime, modes: dict[str, str]) -> dict[str, Any]:
        rates = vars(self.info.get_prices(moment, modes)) if self.info else {}
        return {name: rate for name, rate in rates.items() if rate is not None}

    def _start_of(self, modes: dict[str, str], moment: datetime) -> datetime | None:
        """Return the first time, from `moment` on, at which these modes have a list price."""
        if not modes:
            return moment
        variants = self.info.price_variants if self.info and self.has_modes else None
        starts = []
        for variant in variants or ():
            if variant.when != modes:
                continue
            if variant.constraint is None or variant.constraint.active(moment):
                return moment
            if day := getattr(variant.constraint, "start_date", None):
                starts.append(datetime.combine(day, time(), UTC))
        return min(starts, default=None)


def find_listing(model: str, provider: str | None, own: Prices) -> Listing | None:
    """Find a model by the names that the log gives it and its provider."""
    # Imported here because it is slow, and a cached log never needs it.
    from genai_prices.data_snapshot import get_snapshot

    name = model.lower()
    if name in own:
        return Listing(name, name, own)
    for listed_name, provider_id in _candidates(name, provider):
        try:
            seller, info = get_snapshot().find_provider_model(listed_name, None, provider_id, None)
        except LookupError:
            continue
        return Listing(info.id, name, own, info, any(info is listed for listed in seller.models))
    is_priced_by_mode = any(key.startswith(f"{name} ") for key in own)
    return Listing(name, name, own) if is_priced_by_mode else None


def _candidates(model: str, provider: str | None) -> Iterator[tuple[str, str | None]]:
    """Yield the model and provider names to try, most specific first."""
    if _BEDROCK.match(model):
        yield model, "aws"
    if provider:
        for provider_id in _provider_ids(provider):
            yield model, provider_id
    prefix, _, rest = model.partition("/")
    if rest:
        for provider_id in _provider_ids(prefix):
            yield rest, provider_id
        yield model, "openrouter"
    yield model.rpartition("/")[2], None


def _provider_ids(provider: str) -> list[str]:
    """Libraries decorate a provider's name, as in `groq.chat`, `x_ai` or `fireworks_ai`."""
    company = provider.lower().partition(".")[0].replace("_", "-")
    company = {"az": "azure"}.get(company, company)
    return [company, company.removesuffix("ai").rstrip("-"), provider]
