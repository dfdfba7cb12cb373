"""An error's signature: its message without what varies between two cases of one fault."""

import re
from functools import lru_cache

from episodic_analysis.text.messages import ERROR_CODE

_MAX_LINE = 1000
_MAX_SIGNATURE = 160
# The name of a test or a lint rule tells faults apart, although it may look like an id or a path.
_TEST_NAME = r"""(?<=---[ ]FAIL:[ ])\S++|(?<=^thread[ ])'[\w:]{1,120}'(?<!'main')
    |(?<![\w./\\-])(?:Test[A-Z_\d]|test_)\w*+(?![./\\-]\w)"""
_RULE_CODE = r"""(?:^|(?<=\d:[ ])|(?<=\d[ ])|(?<=\[))[A-Z]{1,4}\d{3,4}(?=[ :\]/])|\bSC\d{4}\b"""
# ESLint, golangci-lint, mypy and Pyright put the rule last.
_RULE_AT_END = re.compile(
    r"""\d+:\d+[ ](?:error|warning)[ ].*([ ]@?[a-z][\w/-]{2,60})
    |\S+:\d+:.*([ ](?:\([a-z]\w{2,60}\)|\[[a-z][a-z-]{2,60}\]))""",
    re.VERBOSE,
)
_MASKS = re.compile(
    rf"""(?P<keep>{_TEST_NAME}|{_RULE_CODE}
        |\b(?:{ERROR_CODE})\b|\b(?i:HTTP(?:/[\d.]{{1,3}}|\w{{0,12}})|status(?:[ _]code)?
            |code|error|errno|signal|exit(?:[ ]status)?)"?[ :=]{{1,3}}\d{{1,3}}\b(?![.:-]\d)
        |(?<![\w.:\#])[45]\d\d(?=[ ](?:[A-Z][a-z]|\{{|\([A-Z]))
        |^[45]\d\d(?=:|[ ](?:from|for|on|at)\b)
        |"[a-z_]{{1,30}}_error"|"(?:type|error|message|code|status|detail)":)
    |(?P<url>\b[a-z][a-z\d+]{{1,15}}://\S++)
    |(?P<value>"(?:[^"\\]++|\\.)*+"?|(?<!\w)'(?:[^']|(?<=\w)'(?=\w))*+'?|`[^`]*+`?
        |[\u2018\u201c][^\u2019\u201d]*+.?|(?<=\w=)[^\s"'`]++)
    |(?P<word>[\w~.@%+\\/-]++)""",
    re.VERBOSE,
)
_PATH_OR_HOST = re.compile(r"^/\w|\w/$|(?:^|\w)\.[a-z][a-z\d]*+$")
_NUMBER = re.compile(r"[-+v]?\d[\d.]*+(?:[hm]\d++)*+(?:[a-zA-Zµ]{1,2}|%)?")
_LIST = re.compile(r"\[(?:[\[\], …]|<\w++>|\(<n>\)){0,200}\]")
_REPEATS = re.compile(r"(<\w++>)(?:[ ,:]{1,3}\1)++")


def signature(message: str) -> str:
    """Mask what varies between two cases of one fault, and keep what tells faults apart.

    >>> signature("HTTP 429 from https://example.com/v1 for 'ann' after 3.5s, see /tmp/a.log")
    'HTTP 429 from <url> for <value> after <n>, see <path>'
    """
    line = " ".join(message[:_MAX_LINE].split())
    found = _RULE_AT_END.fullmatch(line)
    rule = (found[1] or found[2]) if found else ""
    masked = _MASKS.sub(_mask, line.removesuffix(rule))
    masked = _REPEATS.sub(r"\1", _LIST.sub("<value>", masked))
    return masked[: _MAX_SIGNATURE - len(rule)] + rule


def _mask(match: re.Match[str]) -> str:
    if match.lastgroup == "keep":
        return match[0]
    if match.lastgroup != "word":
        return f"<{match.lastgroup}>"
    word = match[0].rstrip(".")
    return _masked_word(word) + match[0][len(word) :]


@lru_cache(maxsize=4096)
def _masked_word(word: str) -> str:
    if _NUMBER.fullmatch(word):
        return "<n>"
    if "@" in word:
        return "<id>"
    if "/" in word.strip("/") or "\\" in word or _PATH_OR_HOST.search(word):
        return "<path>"
    if word.endswith(("Error", "Exception")):
        return word
    return "<id>" if len(word) > 30 or any(map(str.isdigit, word)) else word
