"""Inspect's `.eval` and `.json` logs. A run is one sample in one epoch."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from episodic_analysis.formats.inspect_logs.records import Entry, Limit, Record, Sample, Task
from episodic_analysis.formats.inspect_logs.transcript import Transcript
from episodic_analysis.formats.openai_shapes import value_at
from episodic_analysis.formats.session import Session
from episodic_analysis.readers import containers
from episodic_analysis.readers.records import Reader, Source
from episodic_analysis.schema import Event
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.text.json_text import encode_labels

_HEADERS = ("header.json", "_journal/start.json")  # an unfinished log has only the second
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def _is_zip(path: Path, start: bytes) -> bool:
    return path.suffix.lower() == ".eval" and start.startswith(containers.ZIP_START)


def _is_document(record: dict[str, Any]) -> bool:
    task = record.get("eval")
    return isinstance(task, dict) and "task" in task and isinstance(record.get("samples"), list)


def _members(path: Path) -> Iterator[bytes]:
    """Yield the header, then the samples. Of two members with one name, the later one holds."""
    with containers.open_zip(path) as archive:
        names = dict.fromkeys(archive.namelist())
        header = next((name for name in _HEADERS if name in names), None)
        if header is None:
            raise OSError("the zip file has no header.json, so it is not an Inspect log")
        samples = [n for n in names if n.startswith("samples/") and n.endswith(".json")]
        if not samples:
            raise OSError("this Inspect log has no samples. None has ended, or none was logged")
        for name in (header, *samples):
            yield containers.read_member(archive, name)


def _read(source: Source) -> Iterator[Event]:
    header = Record()
    for record in source.records(Record):
        header = record if record.eval else header
        for sample in record.samples or [record]:
            if sample.id is not None:
                yield from _run(source, header, sample)


def _run(source: Source, header: Record, sample: Sample) -> list[Event]:
    task = header.eval or Task()
    # A retried evaluation copies the samples that had ended, and they keep these.
    first = source.decode(sample.events[0], Entry) if sample.events and not sample.uuid else None
    digest = args_hash(sample.uuid or [task.task_id, first and first.timestamp])[:8]
    run_id = f"{task.task.rpartition('/')[2]}-{sample.id}-{sample.epoch}-{digest}"
    session = Transcript(source, run_id, sample)
    for number, retried in enumerate(sample.error_retries or ()):
        error = Event("error", level="WARN", message=retried.message or None)
        error.cost_gap = "the requests of an attempt that was retried"
        session.add(error, f"{run_id}:retry:{number}")
    session.read_events()

    score = _score(sample, header)
    # Nothing says which part of another scale is a pass.
    success = score == 1 if score is not None and 0 <= score <= 1 else None
    completion = Event("completion", success=success, ending=_add_stop(session, sample))
    completion.reasoning = _grading(sample) if source.text else None
    session.ts = sample.completed_at or session.ts
    session.add(completion, f"{run_id}:end")
    session.start.ticket = f"{task.task}/{sample.id}"
    session.start.labels = encode_labels(
        task=task.task,
        epoch=sample.epoch,
        score=None if score is None else f"{score:g}",
        limit=sample.limit and sample.limit.type,
        version=task.packages.get("inspect_ai"),
    )
    return session.close()


def _score(sample: Sample, header: Record) -> float | None:
    """Return the score that the log names as its headline, or else the first, as a number."""
    scores, headline = sample.scores or {}, value_at(header.results, "headline")
    score = scores.get(str(value_at(headline, "scorer") or next(iter(scores), "")))
    value: Any = score and score.value
    if isinstance(value, dict):
        value = value.get(str(value_at(headline, "score")))
    if isinstance(value, str):
        value = _GRADES.get(value, _WORDS.get(value.lower(), value))
    with suppress(TypeError, ValueError, OverflowError):
        number = float(value)
        return None if math.isnan(number) else number
    return None


def _grading(sample: Sample) -> str | None:
    """Say what answer was wanted, and what each scorer found."""
    target = sample.target if isinstance(sample.target, str) else " or ".join(sample.target)
    lines = [f"Target: {target.strip()}"] if target else []
    for scorer, score in (sample.scores or {}).items():
        lines.append(f"Score by {scorer}: {score.value}")
        if score.answer:
            lines.append(f"Answer: {score.answer}")
        if score.explanation and score.explanation != score.answer:
            lines.append(f"Explanation: {score.explanation}")
    return "\n".join(lines) or None


def _add_stop(session: Session, sample: Sample) -> str:
    """Add the limit or the crash that stopped a sample, and return its `ending`."""
    run_id = session.start.run_id
    own = [event for event in session.events if not event.agent]
    if sample.limit and sample.limit.type == "operator":
        (own or [session.start])[-1].interrupted = True
    elif sample.limit:
        session.add(_limit_event(sample.limit), f"{run_id}:limit")
    if not sample.error:
        return "cut_off" if sample.limit else "finished"
    if own and own[-1].ending == "api_error":
        return "api_error"
    crash = Event("error", level="ERROR", message=sample.error.message or None)
    crash.stack = sample.error.traceback if session.source.text else None
    session.add(crash, f"{run_id}:error")
    return "cut_off"


def _limit_event(limit: Limit) -> Event:
    if limit.type == "cost":
        return Event("cost_ceiling", cap_usd=limit.limit)
    message = limit.reason or f"The sample reached its {limit.type} limit."
    return Event("error", level="ERROR", error_type=f"{limit.type}_limit", message=message)


ZIP_READER = Reader(
    "inspect", lambda _: False, _read, recognises_file=_is_zip, unpack=_members, unique_ids=True
)
JSON_READER = Reader("inspect-json", _is_document, _read, unique_ids=True)
