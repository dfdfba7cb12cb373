"""Files to stored batches of events, on every core."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.cache import bundles
from episodic_analysis.columnar import EVENT_TYPES, NAME, Rows, concat
from episodic_analysis.formats.detection import Detector
from episodic_analysis.formats.episodic.mapping import Format
from episodic_analysis.readers import rotation
from episodic_analysis.readers.batches import Batch, BatchReader, Follows
from episodic_analysis.readers.file_state import FileState
from episodic_analysis.readers.lines import LineReader
from episodic_analysis.readers.records import FIRST_BYTES, Reader
from episodic_analysis.readers.run_ids import cost_scope
from episodic_analysis.tables.events.copies import shared_ids

T = TypeVar("T")
R = TypeVar("R")
CORES = min(pa.cpu_count(), 8)
_WORTH_A_PROCESS_BYTES = 48 * 2**20
_JOB_BYTES = (8 * 2**20, 20 * 2**20)  # small enough that the cores finish together
_TO_THE_END = sys.maxsize


class StoredBatch(msgspec.Struct, array_like=True):
    name: str
    events: int
    last_lines: dict[str, int]  # for each file, the last line with an event or a problem here


def parse(
    folder: Path, files: list[FileState], format: Format, tz: str, on_bytes: Callable[[int], object]
) -> tuple[list[StoredBatch], list[FileState]]:
    """Read each file from where its state says. Return the new batches and the new states.

    DuckDB parses episodic logs without the GIL, so threads are enough for them.
    The other readers are Python, and need processes.
    """
    size = sum(map(unread_bytes, files))
    shared = CORES > 1 and size > _WORTH_A_PROCESS_BYTES
    jobs = list(_jobs(files, float(np.clip(size / (CORES * 5), *_JOB_BYTES))))
    this_process, cores = threading.Lock(), threading.Semaphore(CORES)
    with ExitStack() as stack:
        processes = None
        if shared and len(jobs) > 1:
            # Unlike multiprocessing, loky never runs the user's script again in its workers.
            import loky

            processes = stack.enter_context(
                loky.ProcessPoolExecutor(CORES - 1, initializer=_NoPandas.install)
            )

        def run(job: list[FileState]) -> tuple[list[StoredBatch], list[FileState]]:
            if processes is None or not _needs_python(job, format):
                with cores:
                    return _parse_job(folder, job, format, tz, on_bytes)
            if this_process.acquire(blocking=False):
                try:
                    return _parse_job(folder, job, format, tz, on_bytes)
                finally:
                    this_process.release()
            done: tuple[list[StoredBatch], list[FileState]]
            done = processes.submit(_parse_job, folder, job, format, tz, bool).result()
            on_bytes(sum(map(unread_bytes, job)))
            return done

        # A spare thread keeps a job waiting for the workers while this process holds the GIL.
        results = in_threads(run, jobs, CORES + (processes is not None))
    return [b for done in results for b in done[0]], [s for done in results for s in done[1]]


def parse_rotated(
    folder: Path, files: dict[str, FileState], format: Format, tz: str
) -> tuple[list[StoredBatch], list[FileState]]:
    """Read again, in order, the rotated files whose first run began in the file before.

    Files are first read apart, which is parallel and is right for every log with run ids.
    """
    again: dict[str, FileState] = {}
    follows = {}
    for earlier, later in rotation.in_order(files.values()):
        start = later.runs.start
        carried = earlier.runs.carried_to(start) if earlier else None
        if carried != later.runs.carried or (start and earlier and earlier.name in again):
            again[later.name] = later.unread()
            if earlier:
                follows[later.name] = (again.get(earlier.name, earlier).runs, start)
    return _parse_job(folder, list(again.values()), format, tz, bool, follows)


def in_threads(function: Callable[[T], R], items: list[T], number: int = CORES) -> list[R]:
    if len(items) < 2:
        return [function(item) for item in items]
    threads = ThreadPoolExecutor(number)
    try:
        return list(threads.map(function, items))
    finally:
        threads.shutdown(cancel_futures=True)  # so that an interrupt doesn't wait for the rest


def unread_bytes(state: FileState) -> int:
    packed = state.path.endswith((b".gz", b".zst", b".eval"))
    return max(state.stamp[0] * (8 if packed else 1) - state.whole_bytes, 0)


def combine(folder: Path, batches: Iterable[StoredBatch], kept: Mapping[str, int]) -> StoredBatch:
    """Store some batches again as one. Of each file in `kept`, only that many lines stay."""
    stored = [bundles.read(folder / batch.name) for batch in batches]
    tables = []
    for name in Batch._fields:
        table = concat(bundles.table(bundle, name) for bundle in stored)
        if len(table):
            limits = pa.array(kept.values(), pa.int64())
            limit = limits.take(pc.index_in(table["file"], pa.array(kept.keys(), pa.string())))
            line = table["line"].fill_null(_TO_THE_END)
            table = table.filter(pc.less_equal(line, limit.fill_null(_TO_THE_END)))
        tables.append(table)
    # A dictionary would remember the names and messages of the lines that went.
    events = Rows.from_table(tables[0])
    for name in events.names():
        if events[name].type == NAME:
            events[name] = events[name].dictionary_decode()
    return _store(folder, Batch(events.table(EVENT_TYPES), tables[1]))


def _jobs(files: list[FileState], job_bytes: float) -> Iterator[list[FileState]]:
    job: list[FileState] = []
    size = 0
    for state in files:
        job.append(state)
        if (size := size + unread_bytes(state)) >= job_bytes:
            yield job
            job, size = [], 0
    if job:
        yield job


def _needs_python(job: list[FileState], format: Format) -> bool:
    state = max(job, key=unread_bytes)
    path = os.fsdecode(state.path)
    detector, reader = Detector(format), LineReader(path, block_bytes=2**16)
    if detector.of_file(Path(path), reader.peek(FIRST_BYTES)):
        return True
    first = islice(reader.blocks(), 1)
    return any(isinstance(detector.of_block(block, True).format, Reader) for block in first)


class _NoPandas:
    """pyarrow imports pandas if it can, which would double a worker's time to start."""

    @classmethod
    def install(cls) -> None:
        sys.meta_path.insert(0, cls())

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _parse_job(
    folder: Path,
    job: list[FileState],
    format: Format,
    tz: str,
    on_bytes: Callable[[int], object],
    follows: Follows | None = None,
) -> tuple[list[StoredBatch], list[FileState]]:
    reader = BatchReader(Detector(format), tz, on_bytes, follows or {})
    return [_store(folder, batch) for batch in reader.read(job)], job


def _store(folder: Path, batch: Batch) -> StoredBatch:
    """Store a batch with an index of its runs, from which their tables are planned."""
    tables = batch._asdict()
    last_lines: dict[str, int] = {}
    if len(events := batch.events):
        keys = [key for key in ("file", "run_id", "parent_run_id") if key in events.column_names]
        sums = [([], "count_all"), ("counts_line", "sum"), ("line", "max")]
        index = events.group_by(keys, use_threads=False).aggregate(sums)
        index = index.rename_columns([*keys, "events", "lines", "last_line"])
        tables["index"] = index
        files = index.group_by("file", use_threads=False).aggregate([("last_line", "max")])
        last_lines = dict(zip(*(column.to_pylist() for column in files.columns), strict=True))
        rows = Rows.from_table(events)
        tables["shared"] = shared_ids(rows)
        if "made_up_id" in rows:
            scope = cost_scope(rows)
            pairs = pa.table({"file": rows["file"], "scope": scope}).filter(scope > 0)
            tables["scopes"] = pairs.group_by(pairs.column_names, use_threads=False).aggregate([])
    for problem in (
        batch.problems.select(["file", "line"]).to_pylist() if len(batch.problems) else ()
    ):
        last = max(last_lines.get(problem["file"], 0), problem["line"] or _TO_THE_END)
        last_lines[problem["file"]] = last
    return StoredBatch(bundles.write(folder, tables), len(events), last_lines)
