"""A text file's bytes as UTF-8, whether it is compressed or in another Unicode encoding."""

import codecs
import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# The last two are for a format's `unpack`, which can meet a missing or malformed part.
READ_ERRORS = (OSError, EOFError, zlib.error, zstd.ZstdError, ValueError, LookupError)
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


def read_text(path: str, start: int, part_bytes: int) -> Iterator[bytes]:
    """Yield the text from byte `start` on, in parts of at most about `part_bytes`."""
    with open(path, "rb", buffering=0) as raw:  # noqa: PTH123
        file: BinaryIO
        if os.fstat(raw.fileno()).st_size > part_bytes:
            file = io.BufferedReader(raw)
        else:  # one read, as each call to the system lets another thread take over
            file = io.BytesIO(raw.readall())
        head = _head(file)
        if head.startswith((_GZIP, _ZSTD)):
            with (gzip if head.startswith(_GZIP) else zstd).open(file) as stream:
                # After damage, `read` would lose what it had unpacked.
                head = stream.peek(4)[:4]
                yield from _as_utf8(stream, head, stream.read1, start, min(2**20, part_bytes))
        else:
            yield from _as_utf8(file, head, partial(_read_whole_lines, file), start, part_bytes)


def _head(file: BinaryIO) -> bytes:
    head = file.read(4)
    file.seek(0)
    return head


def _as_utf8(
    stream: Any, head: bytes, read: Callable[[int], bytes], start: int, size: int
) -> Iterator[bytes]:
    encoding = json.detect_encoding(head)
    if not encoding.startswith("utf-8") and any(head):
        read = codecs.EncodedFile(stream, "utf-8", encoding, "replace").read
        while start and (part := read(min(start, size))):
            if len(part) > start:
                yield part[start:]
            start = max(start - len(part), 0)
    elif start:
        stream.seek(start)
    while part := read(size):
        yield part


def _read_whole_lines(stream: BinaryIO, size: int) -> bytes:
    """Read a little more than `size`, which saves copying the block to cut it between lines."""
    start = stream.tell()
    stream.seek(start + size)
    size += len(stream.readline(2**16))
    stream.seek(start)
    return stream.read(size)
