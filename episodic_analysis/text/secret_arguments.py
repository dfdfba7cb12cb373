"""Secrets in command lines, in lists of arguments and in (name, value) pairs."""

import re
from collections.abc import Sequence

from episodic_analysis.text.secret_names import NAME_HINT, Risk, is_plain_words, is_secret, risk_of
from episodic_analysis.text.secret_shapes import MASK, PLACEHOLDER

# Programs whose password option doesn't say so by its name.
_OPTIONS = {
    "sshpass": "-p",
    "login": "-p",  # as in `docker login` and `az login`
    "mongosh": "-p",
    "redis-cli": "-a",
    "sqlcmd": "-P",
    "zip": "-P",
    "unzip": "-P",
}
_DATABASES = ("mysql", "mariadb")  # these take `-pPASSWORD`, with no space
PROGRAMS = (*_OPTIONS, *_DATABASES, "curl")
PROGRAM_HINT = "|".join(PROGRAMS)
# A printed list holds a secret only after an option, in a login, or in a pair with its name.
LIST_HINT = rf"""["']-|auth=|BasicAuth|{NAME_HINT}[\w.\x80-\xff-]*\\?["'],"""

_QUOTE = r"""(?:\\?["'])?+"""
_ARGUMENT = (
    rf"(?![\s-]|{PLACEHOLDER})"
    r"""(?:(?<=')[^'\n]{1,200}+(?=')|(?<=")[^"\\\n]{1,200}+(?=\\?")|[^\s"'`\\;]++)"""
)
_SAME_COMMAND = r"(?= )[^\n|;&]{0,200}?"
# What else follows `-p` after a database's name: Docker's ports, and the options of `find`.
_NO_PASSWORD = r"\d+:\d|(?:rint[0f]?|rune|ath|erm)\b"
# The pattern of each program in a command line. Its group is text to keep.
_COMMANDS = {
    program: rf"(\b{program}{_SAME_COMMAND} {option} {_QUOTE}){_ARGUMENT}"
    for program, option in _OPTIONS.items()
}
_COMMANDS |= {
    program: rf"({program}[\w-]{{0,12}}+{_SAME_COMMAND} -p(?!{_NO_PASSWORD}){_QUOTE}){_ARGUMENT}"
    for program in _DATABASES
}
_COMMANDS |= {
    "sshpass": rf"(sshpass (?:-v )?-p ?{_QUOTE}){_ARGUMENT}",  # a later -p is ssh's port
    "curl": rf"""( (?:-u ?|--user[ =])["']?[\w.@-]++:)(?!\d+:?\s|{PLACEHOLDER})[^\s"']+""",
}

# A string as Python or JSON prints it, also inside another string, or cut off by the line's end.
_STRING = r"""b?(?P<quote>\\?["'])(?P<item>(?:(?!(?P=quote))(?:\\.|[^\n]))*+)(?:(?P=quote)|$)"""
_FIRST_ITEM = re.compile(rf"[\[(,]\s{{0,40}}+{_STRING}", re.MULTILINE)
_NEXT_ITEM = re.compile(rf",\s{{0,40}}+{_STRING}", re.MULTILINE)
_NAME = re.compile(r"[\w.-]{1,80}")
_IS_PLACEHOLDER = re.compile(PLACEHOLDER).match


def mask_commands(text: str) -> str:
    """Mask the passwords that well-known programs take as short options."""
    for program, pattern in _COMMANDS.items():
        if program in text:
            text = re.sub(pattern, rf"\1{MASK}", text, flags=re.ASCII)
    return text


def mask_arguments(items: Sequence[str]) -> list[str]:
    """Mask the items of a list that the items before them show to be secrets.

    >>> mask_arguments(["deploy", "--password", "hunter2", "--env", "prod"])
    ['deploy', '--password', '[masked]', '--env', 'prod']
    """
    masked, program, previous = [], "", ""
    for item in items:
        if item.startswith("-"):
            is_attached = program.startswith(_DATABASES) and re.match(r"-p(?!\d+:\d).", item)
            masked.append(f"-p{MASK}" if is_attached else item)
        elif previous == _OPTIONS.get(program):
            masked.append(item if _IS_PLACEHOLDER(item) else MASK)
            program = ""  # a later -p belongs to the program that this one runs
        elif not previous.startswith("-") or _IS_PLACEHOLDER(item):
            masked.append(item)
        elif program == "curl" and previous in ("-u", "--user") and ":" in item:
            masked.append(f"{item.partition(':')[0]}:{MASK}")
        else:
            is_option = _NAME.fullmatch(previous) and not previous.startswith("--no-")
            masked.append(MASK if is_option and is_secret(risk_of(previous), item) else item)
        name = item.rpartition("/")[2]
        if name in PROGRAMS or name.startswith(_DATABASES):
            program = name
        previous = item
    return masked


def is_secret_pair(name: str, value: str, in_list: bool) -> bool:
    """Say whether two strings are a header or a form field with a secret, and not two names."""
    if not _NAME.fullmatch(name) or _IS_PLACEHOLDER(value) or not is_secret(risk_of(name), value):
        return False
    if _NAME.fullmatch(value) and risk_of(value) > Risk.NONE and is_plain_words(value[-3:]):
        return False  # as in ("password", "api_key")
    return in_list or "-" in name or not is_plain_words(value)


def mask_printed_lists(text: str) -> str:
    """Mask argument lists and pairs where a message prints them.

    >>> mask_printed_lists("Command '['login', '--token', 'abc123']' failed")
    "Command '['login', '--token', '[masked]']' failed"
    """
    parts, kept, position = [], 0, 0
    while first := _FIRST_ITEM.search(text, position):
        found = [first]
        while following := _NEXT_ITEM.match(text, found[-1].end()):
            found.append(following)
        if len(found) == 1:
            position = first.start("item")  # the string may itself hold a list
            continue
        position = found[-1].end()
        items = [match["item"] for match in found]
        masked = mask_arguments(items)
        if len(items) == 2 and first[0][0] != ",":
            before = text[max(first.start() - 40, 0) : first.start()].rstrip()
            is_login = before.endswith(("auth=", "BasicAuth")) and not _IS_PLACEHOLDER(items[1])
            if is_login or is_secret_pair(items[0], items[1], before.endswith(("[", "),", "],"))):
                masked[1] = MASK
        for match, item in zip(found, masked, strict=True):
            if item != match["item"]:
                parts += [text[kept : match.start("item")], item]
                kept = match.end("item")
    return "".join([*parts, text[kept:]])
