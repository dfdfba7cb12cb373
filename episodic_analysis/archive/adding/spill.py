"""Spilling a log's rows to a temporary file by batch. A query per batch would read them all."""

import os
from collections import defaultdict
from collections.abc import Mapping
from typing import IO

import numpy as np
import pyarrow as pa

from episodic_analysis.archive.storage.batches import Batch, conformed
from episodic_analysis.readers.values import each_distinct

_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4")


class Spill:
    """Rows wait in `file` until their batch's turn. `numbers` gives each run's batch."""

    def __init__(self, file: IO[bytes], numbers: Mapping[str, int]) -> None:
        self._file, self._numbers = file, numbers
        self._places: dict[int, list[tuple[str, int, int]]] = defaultdict(list)

    def put(self, kind: str, rows: pa.RecordBatch) -> None:
        numbers = each_distinct(rows["run_id"], self._numbers.__getitem__, pa.int64()).to_numpy()
        order = np.argsort(numbers, kind="stable")
        found, starts = np.unique(numbers[order], return_index=True)
        for number, own in zip(found.tolist(), np.split(order, starts)[1:], strict=True):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, rows.schema, options=_COMPRESSED) as stream:
                stream.write(rows.take(own))
            start = self._file.seek(0, os.SEEK_END)
            self._places[number].append((kind, start, self._file.write(sink.getvalue())))

    def take(self, number: int) -> Batch:
        pieces = []
        for kind, start, size in self._places.pop(number, ()):
            self._file.seek(start)
            rows = pa.ipc.open_stream(self._file.read(size)).read_all()
            pieces.append(Batch({kind: conformed(kind, rows)}))
        return Batch.joined(*pieces)
