"""Find the key line of a failure's output: the one that says what went wrong."""

import re

_MARKUP = re.compile(
    r"\x1b\[[0-?]*+[ -/]*+[@-~]|\x1b\][^\x07\x1b\n]*+(?:\x07|\x1b\\)?"
    r"|</?(?:tool_use_error|error)>|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]"
)
ERROR_CODE = r"""ERR_[A-Z][A-Z\d_]++|(?:TS|CS)\d{4,5}|E\d{4}|E(?:NOENT|ACCES|PERM|EXIST|NOTDIR|ISDIR
    |NOTEMPTY|NOSPC|NOMEM|MFILE|PIPE|BUSY|INVAL|ROFS|ADDRINUSE|CONN[A-Z]++|TIMEDOUT|NOTFOUND
    |AI_AGAIN|HOSTUNREACH|NETUNREACH|RESOLVE)"""


class _Pattern:
    """What a key line holds. It is slow to search for, so a quick `hint` picks the lines."""

    def __init__(self, pattern: str, hint: str) -> None:
        self._pattern = re.compile(pattern, re.VERBOSE | re.MULTILINE)
        self._hint = re.compile(f"(?:{hint}).*")

    def first_line(self, text: str) -> str | None:
        for near in self._hint.finditer(text):
            line = text[text.rfind("\n", 0, near.start()) + 1 : near.end()]
            if self._pattern.search(line):
                return line
        return None


_ERROR_HINT = "rror|RROR|atal|ATAL"
_ERRORS = (
    _Pattern(rf"\b(?:{ERROR_CODE})\b", r"E[A-Z\d]|S\d"),
    _Pattern(
        r"""\w(?:Error|Exception)(?::[ ]|[ ]\[)|^[\w.]++(?<=Error)$|^[\w.]++(?<=Exception)$
            |^panic:|\bpanicked[ ]at\b|^E[ ]{3,}+assert\b""",
        "Error|Exception|panic|assert",
    ),
    _Pattern(r"(?i:(?<![\w/.-])(?:error|fatal)(?::|\[|\]))|\bERROR\b", _ERROR_HINT),
    # What a program says of a path, above the bare word, which is also a type in printed code.
    _Pattern(r"^[\w.-]++:[ ].*:[ ]No[ ]such[ ]file[ ]or[ ]directory", "No such file"),
    _Pattern(r"(?i:(?<![\w/.-])error(?![\w/)-]|\.\w|[ ]\{))", _ERROR_HINT),
    _Pattern(r"\bFAIL(?:ED)?\b", "FAIL"),
)
_FAILURE_WORD = _Pattern(
    r"""(?i:\b(?:not[ ]found|no[ ]such|denied|timed[ ]out|cannot|could[ ]not|unable[ ]to|invalid
        |(?<!-)unknown|undefined|fail(?:ed|s)?|no[ ]matches[ ]found|is[ ]a[ ]directory)\b)""",
    ".",
)
_LINT_FINDING = _Pattern(
    r"^[a-z./][\w./-]*+(?::\d++)++:[ ]|^[A-Z]{1,4}\d{3,4}[ ]|^[ ]*+\u00d7[ ]", r"\d[: ]|\u00d7"
)
# Best first. Above a task runner's last line, a linter's finding wins over the code that it quotes.
_BEST_FIRST = (*_ERRORS, _FAILURE_WORD, _LINT_FINDING)
_BEST_FIRST_ABOVE_RUNNER = (*_ERRORS[:3], _LINT_FINDING, *_ERRORS[3:], _FAILURE_WORD)
# Lines that shells and runners put around any output, lines about what passed, and quoted code.
_BOILERPLATE = re.compile(
    r"""^[^\S\n]*+(?:(?:Error:[ ])?(?:Exit[ ]code|Process[ ]exited[ ]with[ ]code):?[ ]-?\d++$
    |(?:Chunk[ ]ID|Wall[ ]time|Original[ ]token[ ]count|Total[ ]output[ ]lines|Command):[ ].*+
    |\d++(?:[ ]++\d++)?[ ]++│.*+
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
# A task runner's last line, as it is written or as its signature has it.
_GENERIC_FAILURE = re.compile(
    r"""^[^\S\n]*+(?:\[[^\]\n]{1,60}\][ ])?(?:error:?[ ]++)?(?:
        (?:(?:command|process|script)[ ](?:\S++[ ])?(?:failed[ ]|exited[ ]|completed[ ])with[ ])?
            (?:exit[ ])?(?:code|status):?[ ](?:-?\d++|<n>)
        |(?:(?:command|task|build|job[ ]\S++|tests?)[ ])?fail(?:ed|ure)?|error
        |g?make(?:\[?[^\s:]*+):[ ]\*\*\*[ ].*Error[ ]\S++
        |npm[ ](?:ERR!|error)[ ](?:code[ ](?:ELIFECYCLE|\d++)|Lifecycle[ ]script[ ].*|command[ ].*)
        |ELIFECYCLE[^\S\n].*|recipe[ ]\S++[ ]failed[ ].*|task:[ ]Failed[ ]to[ ]run[ ]task[ ].*
        |run[ ]failed:[ ]command[ ].*|could[ ]not[ ]compile[ ].*|found[ ]\S++[ ]errors?\b.*
        |FAIL[^\S\n]++\S++[^\S\n]++(?:\[(?:build|setup)[ ]failed\]|[\d.]++s|<n>)
    )\.?[^\S\n]*+$""",
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_ASSERTION = re.compile(r"(?:E )?(?:assert\b|AssertionError\b|Error: expect\()")
# How pytest, unittest, Vitest and Jest name a failing test.
_FAILED_TEST = re.compile(
    r"""^FAILED[ ][^\s:]++::(\S++)|^FAIL:[ ](test\w*+)|^[ ]?FAIL[ ]++\S++[ ]>[ ](.++)
    |^[ ]*+●[ ](?!Console)(.++)""",
    re.VERBOSE | re.MULTILINE,
)
_MAX_TEST_NAME = 100


def key_error_line(text: str) -> str:
    r"""Pick the line with an error code, else an exception or panic, else "error", else `FAIL`.

    >>> key_error_line("Exit code 1\nbuilding\n\x1b[31mKeyError: 'id'\x1b[0m\n1 error")
    "KeyError: 'id'"
    """
    whole = _MARKUP.sub("", text).replace("\r", "\n")
    if "\n" not in whole and not _BOILERPLATE.match(whole) and not _EXIT.search(whole):
        return _normalize(whole)
    # A tool's own error comes first, and what follows it quotes the arguments.
    body = "" if text.startswith("<tool_use_error>") else _BOILERPLATE.sub("", whole)
    line = _best_line(body, _BEST_FIRST)
    if line and says_nothing(line):
        line = _best_line(_GENERIC_FAILURE.sub("", body), _BEST_FIRST_ABOVE_RUNNER) or line
    if line:
        return _with_test_name(line, body)
    if status := _EXIT.search(whole):
        rest = status[0]  # ordinary output says nothing about the failure, and may be private
    elif whole.startswith("==="):
        rest = whole.rstrip("=\n ").rpartition("\n")[2].lstrip("=")  # a test runner's summary
    else:
        rest = whole.lstrip()
    return _normalize(rest.partition("\n")[0])


def exit_code_in(message: str) -> int | None:
    """Return the exit status of a message that holds nothing else.

    >>> exit_code_in("Exit code 2"), exit_code_in("KeyError: 'id'")
    (2, None)
    """
    return int(message.rpartition(" ")[2]) if _EXIT.fullmatch(message) else None


def is_shell_error(message: str) -> bool:
    """Whether a shell or a program reports that it could not do its job."""
    return bool(_SHELL_ERROR.match(message))


def mentions_failure(text: str) -> bool:
    """Whether any line has an error code, an exception, or words such as "not found"."""
    return _best_line(text, _BEST_FIRST) is not None


def says_nothing(text: str) -> bool:
    """Whether a message or its signature says only that something failed."""
    return bool(_GENERIC_FAILURE.fullmatch(text))


def _best_line(text: str, patterns: tuple[_Pattern, ...]) -> str | None:
    for pattern in patterns:
        if line := pattern.first_line(text):
            return _normalize(line)
    return None


def _with_test_name(line: str, output: str) -> str:
    """Any test can fail with `assert 1 == 2`, so say which one did."""
    if _ASSERTION.match(line) and (test := _FAILED_TEST.search(output)):
        name = _normalize(test[test.lastindex or 0])[:_MAX_TEST_NAME]
        return f"FAILED {name}: {line}"
    return line


def _normalize(text: str) -> str:
    line = " ".join(text.split())
    quoted = _QUOTED_WHOLE.fullmatch(line)
    return "error: " + quoted[1].replace('\\"', '"') if quoted else line
