"""Parse files on every core, and store their events in batches."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.cache import bundles, rotation
from episodic_analysis.cache.manifest import StoredBatch
from episodic_analysis.columnar import EVENT_TYPES, NAME, Rows, concat
from episodic_analysis.columnar.threads import CORES, in_threads
from episodic_analysis.formats.detection import Detector
from episodic_analysis.formats.episodic.mapping import Format
from episodic_analysis.garbage_collection import collector_paused
from episodic_analysis.readers.batches import Batch, BatchReader, Follows
from episodic_analysis.readers.file_state import FileState
from episodic_analysis.readers.lines import LineReader
from episodic_analysis.readers.records import FIRST_BYTES, Reader
from episodic_analysis.readers.run_ids import cost_scope
from episodic_analysis.tables.events.copies import shared_ids

_WORTH_A_PROCESS_BYTES = 48 * 2**20
_JOB_BYTES = (8 * 2**20, 20 * 2**20)  # small enough that the cores finish together
_END_OF_FILE = sys.maxsize

Job = list[FileState]
JobResult = tuple[list[StoredBatch], Job]


def parse(
    folder: Path, files: list[FileState], format: Format, tz: str, on_bytes: Callable[[int], object]
) -> JobResult:
    """Read each file from where its state says. Return the new batches and the new states.

    DuckDB parses episodic logs without the GIL, so threads are enough for them.
    The other readers are Python, and need processes.
    """
    size = sum(map(unread_bytes, files))
    is_large = CORES > 1 and size > _WORTH_A_PROCESS_BYTES
    for_processes: list[Job] = []
    for_threads: list[Job] = []
    for job in _jobs(files, float(np.clip(size / (CORES * 5), *_JOB_BYTES))):
        (for_processes if is_large and _needs_python(job, format) else for_threads).append(job)
    work = partial(_parse_job, folder, format=format, tz=tz)
    if len(for_processes) > 1:
        results = _in_processes(work, for_processes, on_bytes)
    else:
        results, for_threads = [], for_processes + for_threads
    results += in_threads(partial(work, on_bytes=on_bytes), for_threads)
    batches = [batch for stored, _ in results for batch in stored]
    return batches, [state for _, states in results for state in states]


def _in_processes(
    work: Callable[..., JobResult], jobs: list[Job], on_bytes: Callable[[int], object]
) -> list[JobResult]:
    """Share the jobs between this process and a worker on each other core."""
    import loky  # unlike multiprocessing, it never runs the user's script again in its workers

    # As NumPy is imported, OpenBLAS starts threads that spin on every core for a while.
    settings = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    workers = loky.ProcessPoolExecutor(CORES - 1, initializer=_start_worker, env=settings)
    this_process = threading.Lock()

    def run(job: Job) -> JobResult:
        if this_process.acquire(blocking=False):
            try:
                return work(job, on_bytes=on_bytes)
            finally:
                this_process.release()
        done: JobResult = workers.submit(work, job, on_bytes=bool).result()
        on_bytes(sum(map(unread_bytes, job)))
        return done

    def run_or_import(job: Job | None) -> JobResult:
        if job is not None:
            return run(job)
        # These are needed next. After the parsing, the other cores would wait for their import.
        with this_process, collector_paused():
            import_module("ibis.backends.duckdb")
            import_module("genai_prices.data")
        return [], []

    try:
        # A spare thread keeps a job waiting for the workers while this process holds the GIL.
        return in_threads(run_or_import, [None, *jobs], CORES + 1)
    finally:
        workers.shutdown(wait=False)


def parse_rotated(folder: Path, files: dict[str, FileState], format: Format, tz: str) -> JobResult:
    """Read again, in order, the rotated files whose first run began in the file before.

    Files are first read separately, which is parallel and is right for every log with run ids.
    """
    reread: dict[str, FileState] = {}
    follows = {}
    for earlier, later in rotation.in_order(files.values()):
        start = later.runs.start
        carried = earlier.runs.carried_to(start) if earlier else None
        if carried != later.runs.carried or (start and earlier and earlier.name in reread):
            reread[later.name] = later.unread()
            if earlier:
                follows[later.name] = (reread.get(earlier.name, earlier).runs, start)
    return _parse_job(folder, list(reread.values()), format, tz, bool, follows)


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
            line = table["line"].fill_null(_END_OF_FILE)
            table = table.filter(pc.less_equal(line, limit.fill_null(_END_OF_FILE)))
        tables.append(table)
    # A dictionary would keep the names and messages of the dropped lines.
    events = Rows.from_table(tables[0])
    for name in events.names():
        if events[name].type == NAME:
            events[name] = events[name].dictionary_decode()
    return _store(folder, Batch(events.table(EVENT_TYPES), tables[1]))


def _jobs(files: list[FileState], job_bytes: float) -> Iterator[Job]:
    job: Job = []
    size = 0
    for state in files:
        job.append(state)
        if (size := size + unread_bytes(state)) >= job_bytes:
            yield job
            job, size = [], 0
    if job:
        yield job


def _needs_python(job: Job, format: Format) -> bool:
    state = max(job, key=unread_bytes)
    path = os.fsdecode(state.path)
    detector, reader = Detector(format), LineReader(path, block_bytes=2**16)
    if detector.of_file(Path(path), reader.peek(FIRST_BYTES)):
        return True
    first = islice(reader.blocks(), 1)
    return any(isinstance(detector.of_block(block, True).format, Reader) for block in first)


class _NoPandas:
    """pyarrow imports pandas if it can, which would double a worker's time to start."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _start_worker() -> None:
    sys.meta_path.insert(0, _NoPandas())
    gc.freeze()  # the modules stay, so no collection needs to look at them


def _parse_job(
    folder: Path,
    job: Job,
    format: Format,
    tz: str,
    on_bytes: Callable[[int], object],
    follows: Follows | None = None,
) -> JobResult:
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
        last = max(last_lines.get(problem["file"], 0), problem["line"] or _END_OF_FILE)
        last_lines[problem["file"]] = last
    return StoredBatch(bundles.write(folder, tables), len(events), last_lines)
