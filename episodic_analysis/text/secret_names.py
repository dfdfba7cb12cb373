"""Whether a value is a secret, given the name that it is stored under."""

import re
from enum import IntEnum
from functools import lru_cache


class Risk(IntEnum):
    """How strongly a name suggests a secret."""

    NONE = 0
    POSSIBLE = 1  # such as `key`: the value is a secret if it looks random
    LIKELY = 2  # such as `token`: the value is a secret unless it is plain words
    CERTAIN = 3  # such as `password`


# Every name with some risk holds one of these.
NAME_HINT = "(?i:pass|pwd|secret|cred|auth|cookie|key|token)"

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CERTAIN = re.compile(
    r"(?:pass_?(?:word|wd|phrase)|secret|credentials?|_pwd|secret_key_base"
    r"|(?:db|smtp|mail|user|admin|root|redis|mysql|pg)_?pass"
    r"|(?:api|secret|private|access|signing|encryption|master|account|subscription|auth)_?key"
    r"|(?:access|refresh|api|auth|bearer|bot|session|secret|security|private|id)_?token)$"
)
_LIKELY = re.compile(r"(?:token|authorization|cookie)$")
_POSSIBLE = re.compile(r"(?:^|_)(?:key|auth|creds|cookies)$")
_HARMLESS = re.compile(
    r"(?:^|_)(?:(?:page|next|prev|continuation|cancel|cancellation|sync|max|min|num|per|first|last"
    r"|input|output|current|start|end|stop|eos|bos|pad|unk|sep|cls|mask|is|has)_token"
    r"|(?:public|pub|primary|foreign|sort|partition|range|hash|row|index|cache|idempotency|dedup"
    r"|dedupe|unique|object|bucket|s|file|storage|routing|lookup|group|issue|project|session"
    r"|message|event|item|task|run|thread|state|host)_key)$"
)

_WORD = re.compile(r"[A-Z]?[a-z]{1,14}|[A-Z]{1,14}")
_CONSONANTS = re.compile(r"[b-df-hj-np-tv-xz]{6}", re.IGNORECASE)
_SPEAKS_OF_SECRET = re.compile(r"secret|token|pass|key|^(?:basic|bearer|digest) ", re.IGNORECASE)
# An amount, or the public address of a token on a blockchain.
_PUBLIC_NUMBER = re.compile(r"\d{1,6}\.\d{1,8}|0x[\da-fA-F]{40}")
_PIECE = re.compile(r"[A-Za-z\d]{8,}")
# A number, a date with a time, or words in any letter case with an optional number at the end.
_READABLE = re.compile(
    r"\d{1,19}|\d{8}T\d{4,6}Z?|(?:[A-Za-z][a-z]{1,15}+(?![a-z])|[A-Z]{2,16}(?![a-z]))++\d{0,4}"
)
_SEPARATOR = re.compile(r"[\s_./:-]")
_FILE = re.compile(r"\.[a-z][a-z\d]{1,6}$")


@lru_cache(maxsize=4096)
def risk_of(name: str) -> Risk:
    """Rate a name, in any letter case and with any separators."""
    words = "_".join(_WORDS.findall(name[-80:])).lower()
    if _CERTAIN.search(words):
        return Risk.CERTAIN
    if _HARMLESS.search(words):
        return Risk.NONE
    if name.isupper() and name.endswith("_TOKEN"):  # an environment variable
        return Risk.CERTAIN
    if _LIKELY.search(words):
        return Risk.LIKELY
    return Risk.POSSIBLE if _POSSIBLE.search(words) else Risk.NONE


def is_secret(risk: Risk, value: str) -> bool:
    """Say whether a string is a secret under a name with this risk.

    >>> [is_secret(risk_of("token"), value) for value in ("USDC", "hunter2")]
    [False, True]
    >>> [is_secret(risk_of("key"), value) for value in ("reports/2026/q1", "x7Kp2mQ9vB4n")]
    [False, True]
    """
    if risk == Risk.POSSIBLE:
        return _looks_random(value)
    if risk == Risk.LIKELY:
        return len(value) > 5 and not is_plain_words(value) and not _PUBLIC_NUMBER.fullmatch(value)
    return risk == Risk.CERTAIN and bool(value)


def is_plain_words(value: str) -> bool:
    """Say whether a string is a word or a short phrase, such as `approved` or `not required`."""
    if len(value) > (80 if " " in value else 20) or _CONSONANTS.search(value):
        return False
    words = re.split(r"[ _-]", value.rstrip("."))
    if len(words) > 1 and _SPEAKS_OF_SECRET.search(value):
        return False
    return all(map(_WORD.fullmatch, words))


def _looks_random(value: str) -> bool:
    if _FILE.search(value[-8:]) or _PUBLIC_NUMBER.fullmatch(value):
        return False
    if sum(part.isalpha() and len(part) > 3 for part in _SEPARATOR.split(value)) > 2:
        return False  # a sentence, a path, or a name such as "linux-python-wheels-<hash>"
    return any(
        not _READABLE.fullmatch(piece) or (piece.islower() and _CONSONANTS.search(piece))
        for piece in _PIECE.findall(value)
    )
