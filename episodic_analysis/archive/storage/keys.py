"""The user's key, and authenticated encryption with it."""

import base64
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from episodic_analysis.exceptions import EpisodicError

_KEY_BYTES, _ID_BYTES, _SALT_BYTES, _NONCE_BYTES = 32, 8, 16, 12
_HOW = "A key is 32 bytes: raw, in hex or in base64. Make one with: openssl rand -hex 32"


class Key:
    """A sealed (encrypted) value is a salt, a nonce, then compressed JSON under AES-256-GCM."""

    def __init__(self, given: bytes | str | os.PathLike[str]) -> None:
        """`given` is the key, or the path of a file that holds it."""
        self._secret = _secret(given)
        self.id = self._derived(b"id")[:_ID_BYTES].hex()
        # Random nonces are safe for 2^32 values a key, so each writer derives a key of its own.
        self._salt = os.urandom(_SALT_BYTES)
        self._ciphers: dict[bytes, AESGCM] = {}

    def require(self, key_id: str | None, folder: Path) -> None:
        if key_id not in (None, self.id):
            raise EpisodicError(
                f"Wrong key: the text in {folder} was encrypted with another. "
                "Give that key, or read the tables without one."
            )

    def seal(self, value: Any, place: str) -> bytes:
        """The value opens only under the same `place`."""
        nonce, data = os.urandom(_NONCE_BYTES), zlib.compress(msgspec.json.encode(value), 3)
        sealed = self._cipher(self._salt).encrypt(nonce, data, place.encode())
        return self._salt + nonce + sealed

    def open(self, sealed: bytes, place: str) -> Any:
        salt, rest = sealed[:_SALT_BYTES], sealed[_SALT_BYTES:]
        try:
            nonce, body = rest[:_NONCE_BYTES], rest[_NONCE_BYTES:]
            data = self._cipher(salt).decrypt(nonce, body, place.encode())
        except (InvalidTag, ValueError):
            raise EpisodicError(
                f"The archive's encrypted {place} has been altered. Restore it from a backup."
            ) from None
        return msgspec.json.decode(zlib.decompress(data))

    def _cipher(self, salt: bytes) -> AESGCM:
        if salt not in self._ciphers:
            self._ciphers[salt] = AESGCM(self._derived(b"text", salt))
        return self._ciphers[salt]

    def _derived(self, purpose: bytes, salt: bytes | None = None) -> bytes:
        return HKDF(SHA256(), _KEY_BYTES, salt, b"episodic archive " + purpose).derive(self._secret)


def _secret(given: bytes | str | os.PathLike[str]) -> bytes:
    if isinstance(given, str | os.PathLike) and os.path.lexists(os.path.expanduser(given)):  # noqa: PTH111
        try:
            with Path(given).expanduser().open("rb") as file:
                secret = _decoded(file.read(1024))
        except OSError as error:
            raise EpisodicError(f"Can't read the key in {given}: {error.strerror}.") from None
        problem = f"{given} holds no key."
    elif isinstance(given, os.PathLike):
        secret, problem = None, f"No such key file: {given}."
    elif isinstance(given, str):
        # A mistyped path of 32 characters is not a key, and a mistyped key must not be shown.
        secret = _from_text(given.encode(errors="replace"))
        problem = "The key given is neither a key nor the path of a file."
    else:
        secret = _decoded(given) if isinstance(given, bytes) else None
        problem = "That is not a key."
    if secret is None:
        raise EpisodicError(f"{problem} {_HOW}")
    return secret


def _decoded(data: bytes) -> bytes | None:
    # A raw key may itself end in what looks like a line break, so cut by length.
    if len(data) >= _KEY_BYTES and data[_KEY_BYTES:] in (b"", b"\n", b"\r\n"):
        return data[:_KEY_BYTES]
    return _from_text(data)


def _from_text(data: bytes) -> bytes | None:
    with suppress(ValueError):
        text = b"".join(data.split())
        if len(text) == 2 * _KEY_BYTES:
            return bytes.fromhex(text.decode())
        found = base64.b64decode(text.rstrip(b"=") + b"=", b"-_", validate=True)
        return found if len(found) == _KEY_BYTES else None
    return None
