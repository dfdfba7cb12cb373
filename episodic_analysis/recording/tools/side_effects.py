"""Whether a tool changes anything, judged by its name where it doesn't say."""

import re

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LOOKS = re.compile(
    "browse|calculate|cat|check|count|describe|fetch|find|get|glob|grep|inspect|list|look|lookup"
    "|ls|query|read|retrieve|search|show|stat|think|view"
)
_ACTS = re.compile(
    "add|apply|cancel|clear|create|delete|edit|insert|mark|modify|place|put|remove|replace|reset"
    "|save|send|set|submit|update|write"
)
_PHRASES_THAT_ACT = re.compile(r"\w+ (?:and|or|out)\b|check in\b")


def acts(tool: str, declared: bool | None = None) -> bool:
    """A tool acts unless its name says that it only looks.

    >>> [acts(name) for name in ("get_refund", "webSearch", "refund", "find_and_replace")]
    [False, False, True, True]
    >>> acts("search_in_files"), acts("check_in_passenger")
    (False, True)
    """
    if declared is not None:
        return declared
    words = [word.lower() for word in _WORDS.findall(tool.rpartition("__")[2])]
    if any(map(_ACTS.fullmatch, words)) or _PHRASES_THAT_ACT.match(" ".join(words)):
        return True
    return not any(map(_LOOKS.fullmatch, words))
