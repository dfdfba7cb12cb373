"""The axes of a chart on the page: where a value goes, and which values get a tick."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from episodic_analysis.display.specs import DAY_MS, Spec
from episodic_analysis.display.words import compact, duration, percent

_TIME_STEPS = [
    *(minutes * 60_000 for minutes in (1, 5, 15, 60, 180, 360, 720)),
    *(days * DAY_MS for days in (1, 2, 7, 14, 28, 56, 91, 182, 364)),
]


@dataclass(frozen=True)
class Scale:
    """A linear scale for a Vega-Lite channel."""

    channel: Spec
    low: float
    high: float

    @classmethod
    def of(cls, channel: Spec, values: Sequence[float], from_zero: bool) -> "Scale":
        ends = [*values, 0] if from_zero or not values else values
        low, high = (channel.get("scale") or {}).get("domain") or (min(ends), max(ends))
        # NumPy's numbers are many times slower to round and to format.
        return cls(channel, float(low), float(high if high > low else low + 1))

    def share(self, value: float) -> float:
        """How far along the axis a value is, from 0 to 1."""
        return (float(value) - self.low) / (self.high - self.low)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Each tick's share of the axis, and its label."""
        values = self.channel["axis"].get("values") or self._round_values(most)
        inside = [value for value in values if self.low <= value <= self.high]
        kept = inside[:: math.ceil(len(inside) / most) or 1]
        return [(self.share(value), self._label(value)) for value in kept]

    def _round_values(self, most: int) -> list[float]:
        smallest = max((self.high - self.low) / most, self.channel["axis"].get("tickMinStep", 0))
        power = 10.0 ** math.floor(math.log10(smallest))
        steps: list[float] = [power * m for m in (1, 2, 5, 10)]
        if self.channel["type"] == "temporal":
            is_daily = "format" in self.channel["axis"]
            steps = [*(s for s in _TIME_STEPS if s >= DAY_MS or not is_daily), smallest]
        step = next(step for step in steps if step >= smallest)
        return [n * step for n in range(math.ceil(self.low / step), int(self.high // step) + 2)]

    def _label(self, value: float) -> str:
        axis = self.channel["axis"]
        style = axis.get("format", "")
        if self.channel["type"] == "temporal":
            at = datetime.fromtimestamp(value / 1000, UTC)
            year = f", {at.year}" if self.high - self.low > 350 * DAY_MS else ""
            return f"{at:%H:%M}" if value % DAY_MS and not style else f"{at:%b} {at.day}{year}"
        if "labelExpr" in axis:
            text = duration(value).replace(".0s", "s") if value else "0"
            return " ".join(part for part in text.split() if not part.startswith("00"))
        if "$" in style:
            digits = f"{abs(value):,.6f}".rstrip("0")
            cents = digits.ljust(digits.index(".") + 3, "0").removesuffix(".00")
            return f"{'-' if value < 0 else ''}${cents}"
        return percent(value) if "%" in style else compact(value)
