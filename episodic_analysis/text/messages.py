"""The line of a failure's output that tells what went wrong, and what its recurrences share."""

import re
from functools import lru_cache

_MAX_LINE = 1000
_MAX_SIGNATURE = 160

_DECORATION = re.compile(
    r"\x1b\[[0-?]*+[ -/]*+[@-~]|\x1b\][^\x07\x1b\n]*+(?:\x07|\x1b\\)?"
    r"|</?(?:tool_use_error|error)>|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]"
)
_CODE = r"""ERR_[A-Z][A-Z\d_]++|(?:TS|CS)\d{4,5}|E\d{4}|E(?:NOENT|ACCES|PERM|EXIST|NOTDIR|ISDIR
    |NOTEMPTY|NOSPC|NOMEM|MFILE|PIPE|BUSY|INVAL|ROFS|ADDRINUSE|CONN[A-Z]++|TIMEDOUT|NOTFOUND
    |AI_AGAIN|HOSTUNREACH|NETUNREACH|RESOLVE)"""
# What a telling line holds, the most telling first.
_SIGNS = tuple(
    re.compile(sign, re.VERBOSE | re.MULTILINE)
    for sign in (
        rf"\b(?:{_CODE})\b",
        r"""\w(?:Error|Exception)(?::[ ]|[ ]\[)|^[\w.]++(?<=Error)$|^[\w.]++(?<=Exception)$
            |^panic:|\bpanicked[ ]at\b|^E[ ]{3,}+assert\b""",
        r"(?i:(?<![\w/.-])(?:error|fatal)(?::|\[|\]))|\bERROR\b",
        r"(?i:(?<![\w/.-])error(?![\w/)-]|\.\w|[ ]\{))",
        r"\bFAIL(?:ED)?\b",
        r"""(?i:\b(?:not[ ]found|no[ ]such|denied|timed[ ]out|cannot|could[ ]not|unable[ ]to
            |invalid|unknown|undefined|fail(?:ed|s)?)\b)""",
        r"^[a-z./][\w./-]*+(?::\d++)++:[ ]",
    )
)
# A sign is slow to search for, so each search begins on the first line that has a part of it.
_ERROR = "rror|RROR|atal|ATAL"
_CLUES = tuple(
    re.compile(clue)
    for clue in (r"E[A-Z\d]|S\d", "Error|Exception|panic|assert", _ERROR, _ERROR, "FAIL", "", "")
)
# Lines that shells and runners put around any output, and lines about what passed.
_FRAME = re.compile(
    r"""^[^\S\n]*+(?:(?:Error:[ ])?(?:Exit[ ]code|Process[ ]exited[ ]with[ ]code):?[ ]-?\d++$
    |(?:Chunk[ ]ID|Wall[ ]time|Original[ ]token[ ]count|Total[ ]output[ ]lines|Command):[ ].*+
    |Output:$|[>$✓✔][ ].*+|---[ ]PASS.*+|.*[ ]PASSED\b.*+|[-=_⎯]{3}.*+(?<=[-=_⎯]{3})$)""",
    re.VERBOSE | re.MULTILINE,
)
_QUOTED_WHOLE = re.compile(r'error: "(.*)"')
_EXIT = re.compile(r"(?:Exit code|Process exited with code):? -?\d{1,10}")
_SHELL_ERROR = re.compile(
    r"""(?:fatal|error):|[^\s:]++:.*(?:[Nn]o[ ]such[ ]file|command[ ]not[ ]found|Permission[ ]denied
    |[IN].{1,2}[ ]a[ ]directory|syntax[ ]error|parse[ ]error|no[ ]matches[ ]found)""",
    re.VERBOSE,
)
_SAYS_NOTHING = re.compile(r"(?:Exit code|Process exited with code):? \S+")

_MASKS = re.compile(
    rf"""(?P<keep>\b(?:{_CODE})\b|\b(?i:HTTP(?:/[\d.]{{1,3}}|\w{{0,12}})|status(?:[ _]code)?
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


def telling_line(text: str) -> str:
    r"""Pick the line with an error code, else an exception or panic, else "error", else `FAIL`.

    >>> telling_line("Exit code 1\nbuilding\n\x1b[31mKeyError: 'id'\x1b[0m\n1 error")
    "KeyError: 'id'"
    """
    whole = _DECORATION.sub("", text).replace("\r", "\n")
    if "\n" not in whole and not _FRAME.match(whole) and not _EXIT.search(whole):
        return _tidied(whole)
    # A tool's own complaint comes first, and what follows it quotes the arguments.
    body = "" if text.startswith("<tool_use_error>") else _FRAME.sub("", whole)
    if found := _best_sign(body):
        rest = body[body.rfind("\n", 0, found.start()) + 1 :]
    elif status := _EXIT.search(whole):
        rest = status[0]  # ordinary output says nothing of the failure, and can be anybody's prose
    elif whole.startswith("==="):
        rest = whole.rstrip("=\n ").rpartition("\n")[2].lstrip("=")  # a test runner's summary
    else:
        rest = whole.lstrip()
    return _tidied(rest.partition("\n")[0])


def exit_code_in(message: str) -> int | None:
    """Return the exit status of a message that holds nothing else.

    >>> exit_code_in("Exit code 2"), exit_code_in("KeyError: 'id'")
    (2, None)
    """
    return int(message.rpartition(" ")[2]) if _EXIT.fullmatch(message) else None


def is_shell_error(message: str) -> bool:
    """Whether a shell or a program reports that it could not do its job."""
    return bool(_SHELL_ERROR.match(message))


def says_nothing(text: str) -> bool:
    """Whether a message or its signature says only that something failed."""
    return bool(_SAYS_NOTHING.fullmatch(text))


def _best_sign(text: str) -> re.Match[str] | None:
    for clue, sign in zip(_CLUES, _SIGNS, strict=True):
        if (near := clue.search(text)) and (
            found := sign.search(text, text.rfind("\n", 0, near.start()) + 1)
        ):
            return found
    return None


def _tidied(text: str) -> str:
    line = " ".join(text.split())
    quoted = _QUOTED_WHOLE.fullmatch(line)
    return "error: " + quoted[1].replace('\\"', '"') if quoted else line


def signature(message: str) -> str:
    """Mask what varies between two cases of one fault, and keep what tells faults apart.

    >>> signature("HTTP 429 from https://example.com/v1 for 'ann' after 3.5s, see /tmp/a.log")
    'HTTP 429 from <url> for <value> after <n>, see <path>'
    """
    masked = _MASKS.sub(_mask, " ".join(message[:_MAX_LINE].split()))
    return _REPEATS.sub(r"\1", _LIST.sub("<value>", masked))[:_MAX_SIGNATURE]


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
