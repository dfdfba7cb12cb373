"""Error signatures without their words, which can be anyone's prose."""

import re
from collections.abc import Iterable

import xxhash

_HASHED = re.compile(r"#([\da-f]{12})$")
_ERROR_TYPE = re.compile(r"\b(?:[A-Z]\w{0,60}(?:Error|Exception)|[a-z_]{1,30}_error)\b")
_STATUS = re.compile(r"\b(?:HTTP\S{0,12}|[Ss]tatus(?:[ _]code)?|code)\W{1,3}([1-5]\d\d)\b")


def hashed_signature(signature: str, error_type: str | None, http_status: int | None) -> str:
    """Keep the error's type and HTTP status, and a hash of the whole.

    >>> hashed_signature("LookupError: HTTP 404: no patient named Jane Roe", None, None)
    'LookupError: HTTP 404: #74049a5b26ff'
    """
    if _HASHED.search(signature):
        return signature
    if found := _ERROR_TYPE.search(signature):
        error_type = found[0]
    if found := _STATUS.search(signature):
        http_status = int(found[1])
    parts = [error_type, f"HTTP {http_status}" if http_status else None, f"#{_hash(signature)}"]
    return ": ".join(filter(None, parts))


def common_spellings(signatures: Iterable[str]) -> dict[str, str]:
    """Map each hashed signature that has another spelling to the one that its group should use.

    The words are known where format 1 stored them in the clear, or the key has decrypted them.
    """
    groups: dict[str, list[str]] = {}
    for signature in sorted(signatures, key=lambda text: (bool(_HASHED.search(text)), text)):
        hashed = _HASHED.search(signature)
        groups.setdefault(hashed[1] if hashed else _hash(signature), []).append(signature)
    return {other: first for first, *others in groups.values() for other in others}


def _hash(signature: str) -> str:
    return xxhash.xxh3_64_hexdigest(signature.encode())[:12]
