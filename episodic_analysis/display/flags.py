"""Sentences about policy flags."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from episodic_analysis.display.words import is_unknown, plain


class Effect(NamedTuple):
    column: str  # of `runs`: whether the flag was still set when it mattered
    short: str
    sentence: str


EFFECTS = {
    "block_pr_creation": Effect(
        "pr_blocked", "pull request blocked", "The pull request was blocked"
    ),
    "force_draft": Effect("forced_draft", "forced to draft", "The pull request opened as a draft"),
}


def flag_cause(change: Mapping[Any, Any]) -> str:
    """Who set a flag, where and why, from its row of `flags`.

    >>> flag_cause({"flag": "force_draft", "set_by": "lint", "turn": 3, "leaked": False})
    'lint set force_draft at turn 3'
    """

    def part(name: str, form: str) -> str:
        return "" if is_unknown(value := change.get(name)) else form.format(value)

    flag = change["flag"]
    if change["leaked"]:
        sentence = f"{flag} was already set{part('set_by', ' by {}')}"
    else:
        sentence = f"{who} set {flag}" if (who := part("set_by", "{}")) else f"{flag} was set"
        sentence += part("turn", " at turn {:.0f}") + part("phase", " in the {} phase")
    sentence += part("reason", ' with reason "{}"')
    return plain(f"{sentence}, though nothing in this run set it" if change["leaked"] else sentence)
