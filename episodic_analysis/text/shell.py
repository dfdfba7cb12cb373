"""Split a shell script into simple commands, well enough to name them. Nothing is run."""

import re
from dataclasses import dataclass

_MAX_CHARACTERS = 20_000


def _substitution(depth: int) -> str:
    """Match `(...)`, nested. No closing mark is required, so the pattern never backtracks."""
    inner = _substitution(depth - 1) if depth else r"\("
    return rf"""\((?:[^()'"\\]++|\\.|'[^']*+'?|"(?:[^"\\]++|\\.)*+"?|{inner})*+\)?"""


_NESTED = _substitution(3)
_WORD = rf"""(?:[^\s'"`\\;&|()<>]++|(?<=[$=]){_NESTED}|'[^']*+'?|`[^`]*+`?|\\[^\n]
    |"(?:[^"\\$]++|\\.|\$(?:{_NESTED})?)*+"?)++"""
_TOKEN = re.compile(
    rf"""\\\n | \#[^\n]*+ | (?:[<>]|(?=\(\()){_NESTED} | \w{{1,64}}+\(\)
    | (?:\d|&)?[<>]++[&|]?[ \t]*+(?:{_NESTED}|{_WORD})?
    | ({_WORD} | && | \|[|&]? | [;&()\n])""",
    re.VERBOSE | re.DOTALL,
)
_HEREDOC = re.compile(r"""(?<!<)<<[-~]?[ \t]*+\\?['"]?([^\s'"<>;&|()]++)['"]?([^\n]*+)""")
_ENDS = frozenset((";", "&", "&&", "||", "\n"))
_OPENS = frozenset(("(", "{", "do", "if"))
_CLOSES = frozenset(("}", "done", "fi"))
_KEYWORDS = frozenset(("then", "else", "elif", "while", "until", "!"))


@dataclass(slots=True)
class Statement:
    """One simple command: its words, quoted as written, without redirections."""

    words: list[str]
    piped: bool = False


def statements(script: str) -> list[Statement]:
    """Split a script, leaving out comments and the bodies of heredocs.

    >>> [(s.words, s.piped) for s in statements("(make >log; ls 'a;b') | wc")]
    [(['make'], True), (['ls', "'a;b'"], True), (['wc'], False)]
    """
    if "<<" in script:
        script = _without_heredocs(script)
    found: list[Statement] = []
    words: list[str] = []
    groups: list[int] = []  # where each open group starts in `found`
    feeding = 0  # where the statements that would feed a pipe start in `found`
    for token in _TOKEN.findall(script, 0, _MAX_CHARACTERS):
        if token in _ENDS:
            words = []
        elif token in ("|", "|&"):
            for statement in found[feeding:]:
                statement.piped = True
            words, feeding = [], len(found)
        elif token == ")" or (not words and token in _CLOSES):
            if groups:
                feeding = groups.pop()
            elif words and found and found[-1].words is words:
                found.pop()  # the pattern of a `case`
            words = [token]  # what follows a group belongs to no statement
        elif token == "(" or (not words and token in _OPENS):
            groups.append(len(found))
            words = words and [token]
        elif words:
            if token:
                words.append(token)
        elif token and token not in _KEYWORDS:
            words, feeding = [token], len(found)
            found.append(Statement(words))
    return found


def unquoted(word: str) -> str:
    """Remove the quotes around a word, and the escapes that double quotes needed."""
    if word[:1] == '"':
        return word[1:].removesuffix('"').replace('\\"', '"')
    return word[1:].removesuffix("'") if word[:1] == "'" else word


def _without_heredocs(script: str) -> str:
    kept, position = [], 0
    while opening := _HEREDOC.search(script, position):
        kept += [script[position : opening.start()], " ", opening[2]]
        last_line = re.compile(rf"\n[^\S\n]*+{re.escape(opening[1])}[^\S\n]*+(?![^\n])")
        closing = last_line.search(script, opening.end())
        position = closing.end() if closing else len(script)
    return "".join([*kept, script[position:]])
