"""A text file's bytes as UTF-8, whether it is compressed or in another Unicode encoding."""

import codecs
import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# The last two are for a format's `unpack`, which can meet a missing or malformed part.
READ_ERRORS = (OSError, EOFError, zlib.error, zstd.ZstdError, ValueError, LookupError)
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


def read_text(path: str, start: int, part_bytes: int) -> Iterator[bytes]:
    """Yield the text from byte `start` on, in parts of at most about `part_bytes`."""
    with ExitStack() as stack:
        stream: Any = stack.enter_context(open(path, "rb"))  # noqa: PTH123
        size = os.fstat(stream.fileno()).st_size
        head = stream.peek(4)[:4]
        read = partial(_to_a_line_end, stream) if size > part_bytes else stream.read
        if head.startswith((_GZIP, _ZSTD)):
            stream = stack.enter_context((gzip if head.startswith(_GZIP) else zstd).open(stream))
            head, size = stream.peek(4)[:4], 2**20
            read = stream.read1  # after damage, `read` would lose what it had unpacked
        encoding = json.detect_encoding(head)
        if not encoding.startswith("utf-8") and any(head):
            read = codecs.EncodedFile(stream, "utf-8", encoding, "replace").read
            while start and (part := read(min(start, part_bytes))):
                if len(part) > start:
                    yield part[start:]
                start = max(start - len(part), 0)
        elif start:
            stream.seek(start)
        while part := read(min(max(size, 2**12), part_bytes)):
            yield part


def _to_a_line_end(stream: io.BufferedReader, size: int) -> bytes:
    """Read a little more than `size`, which saves copying the block to cut it between lines."""
    start = stream.tell()
    stream.seek(start + size)
    size += len(stream.readline(2**16))
    stream.seek(start)
    return stream.read(size)
