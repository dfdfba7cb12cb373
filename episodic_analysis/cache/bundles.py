"""The cache's files: several Arrow tables in one, written once and then mapped into memory.

Arrow reads a table from its footer, so each is found by where it ends. A list of those places, and
that list's size, close the file.

A mapping outlives its file, so a loaded log stays whole while another process updates the cache.
"""

import uuid
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
import pyarrow as pa

SUFFIX = ".bundle"
Bundle = dict[str, pa.Buffer]
# Below zero, a level trades a little size for speed.
_OPTIONS = pa.ipc.IpcWriteOptions(compression=pa.Codec("lz4", -5), use_threads=False)
_ROWS_PER_BLOCK = 2**15
_SIZE_BYTES = 2


def write(folder: Path, tables: Mapping[str, pa.Table]) -> str:
    """Store the tables that have rows, and return the new file's name."""
    path, ends = folder / (uuid.uuid4().hex + SUFFIX), {}
    path.touch(mode=0o600)
    # ext4 writes a file to disk as soon as it is closed, if opening it truncated it.
    with pa.OSFile(str(path), "ab") as file:
        for name, table in tables.items():
            if len(table):
                with pa.ipc.new_file(file, table.schema, options=_OPTIONS) as writer:
                    # `table_slice` relies on every block but the last being full.
                    writer.write_table(table.combine_chunks(), _ROWS_PER_BLOCK)
                ends[name] = file.tell()
        listing = msgspec.msgpack.encode(ends)
        file.write(listing + len(listing).to_bytes(_SIZE_BYTES))
    return path.name


def read(path: Path) -> Bundle:
    with pa.memory_map(str(path)) as file:
        data = file.read_buffer()
    size = int.from_bytes(data[-_SIZE_BYTES:])
    ends = msgspec.msgpack.decode(data[-_SIZE_BYTES - size : -_SIZE_BYTES], type=dict[str, int])
    return {name: data[:end] for name, end in ends.items()}


def table(bundle: Bundle, name: str, *only: str) -> pa.Table:
    """With `only`, no other column is unpacked."""
    if name not in bundle:
        return pa.table({})
    return _reader(bundle[name], only).read_all()


def table_slice(bundle: Bundle, name: str, start: int, stop: int) -> pa.Table:
    """Some consecutive rows. Only the blocks that hold them are unpacked."""
    reader = _reader(bundle[name], ())
    first, last = start // _ROWS_PER_BLOCK, (stop - 1) // _ROWS_PER_BLOCK
    blocks = pa.Table.from_batches([reader.get_batch(i) for i in range(first, last + 1)])
    return blocks.slice(start - first * _ROWS_PER_BLOCK, stop - start)


def _reader(data: pa.Buffer, only: Collection[str]) -> pa.RecordBatchFileReader:
    names = pa.ipc.open_file(data).schema.names if only else []
    fields = [place for place, column in enumerate(names) if column in only]
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    return pa.ipc.open_file(data, options=options)
