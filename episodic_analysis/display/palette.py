"""One palette for light and dark themes, based on Okabe and Ito's for colour-blind readers."""

from collections.abc import Iterable

BLUE, ORANGE, GREEN, PINK = "#2f83c5", "#e69f00", "#009e73", "#cc79a7"
SKY, RED, SAND, INDIGO = "#7cc4ee", "#d55e00", "#c9bd5a", "#7a68c9"
GREY, PALE = "#8c8c8c", "#b8b8b8"
OTHER = "other"

_FREE = (BLUE, ORANGE, GREEN, PINK, SKY, INDIGO, SAND, RED)
# Legends and stacks follow this order.
FIXED = {
    "refine": SKY,
    "execute": BLUE,
    "validate": GREEN,
    "review": PINK,
    "learn": SAND,
    "starting context": BLUE,
    "context growth": SKY,
    "tool result": GREEN,
    "model output": PINK,
    "prompt": SKY,
    "attachment": SAND,
    "summary": INDIGO,
    "output": ORANGE,
    "succeeded": GREEN,
    "failed": RED,
    "abandoned": ORANGE,
    "unfinished": ORANGE,
    "running": SKY,
    "better": GREEN,
    "worse": RED,
    "interrupted": ORANGE,
    "refused": PINK,
    "unclear": GREY,
    "unattributed": GREY,
    "unknown": GREY,
    OTHER: PALE,
}
# The colours of a run's findings, and of the marks on its timeline.
MARKS = {
    "ending": RED,
    "error": RED,
    "divergence": RED,
    "quiet_fault": ORANGE,
    "interruption": ORANGE,
    "refusal": PINK,
    "recovered": ORANGE,
    "ceiling": PINK,
    "repeat": SAND,
    "flag": INDIGO,
    "trigger": INDIGO,
    "compaction": SKY,
    "message": GREEN,
    "reply": BLUE,
}


def colors(names: Iterable[str]) -> dict[str, str]:
    """Give each name its fixed colour, or else an unused one. Colours repeat if they run out.

    >>> colors(["other", "plan", "execute"]) == {"execute": BLUE, "plan": ORANGE, "other": PALE}
    True
    """
    given = dict.fromkeys(names)
    fixed = {name: color for name, color in FIXED.items() if name in given}
    free = [color for color in _FREE if color not in fixed.values()] or [GREY]
    rest = [name for name in given if name not in fixed]
    chosen = fixed | {name: free[i % len(free)] for i, name in enumerate(rest)}
    return dict(sorted(chosen.items(), key=lambda pair: pair[1] in (GREY, PALE)))
