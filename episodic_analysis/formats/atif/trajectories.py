"""Find the run that a trajectory belongs to, and read it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from episodic_analysis.formats.atif.metrics import total_of, totals_omit_subagents
from episodic_analysis.formats.atif.native_logs import candidates, native_run_id
from episodic_analysis.formats.atif.records import (
    AgentExtra,
    Trajectory,
    file_name,
    read_document,
    stored,
    uncompressed,
)
from episodic_analysis.formats.atif.steps import StepReader
from episodic_analysis.formats.atif.trials import (
    RESULT_FILE,
    Trial,
    add_outcome,
    events_without_trajectory,
    result_file,
    trial_of,
)
from episodic_analysis.formats.session import Session, starts_with
from episodic_analysis.readers.records import Find, Reader, Source
from episodic_analysis.schema import Event

_MAIN_FILE = "trajectory.json"
_START = rb'\s*\{\s*"schema_version":\s*"ATIF-v1\.'
# Some producers write one word, such as `unknown`, as the id of every session.
_UNIQUE_ID = re.compile(r"(?=.*\d).{12}|ses_")
_NEW_ID_PRODUCERS = ("mini-swe-agent",)  # Harbor makes up an id when it converts their logs


class _Place(msgspec.Struct):
    """Where a file stands in its run."""

    folder: Path  # of the run's first file
    parts: list[Trajectory]  # the main agent's files, in order
    subagent: str | None = None
    earlier: list[Trajectory] = []  # the parts that this file continues


def _recognises(record: dict[str, Any]) -> bool:
    is_trajectory = str(record.get("schema_version")).startswith("ATIF-v1.") and "steps" in record
    return is_trajectory or {"task_name", "trial_name", "task_checksum"} <= record.keys()


def _main_files(path: Path) -> list[Path]:
    """A subagent's file or a continuation doesn't name its run, so look for the main file."""
    return [] if path.name == _MAIN_FILE else [folder / _MAIN_FILE for folder in path.parents[:2]]


def _parts(path: Path) -> dict[Path, Trajectory | None]:
    """Read a trajectory and its continuations."""
    parts: dict[Path, Trajectory | None] = {}
    while path not in parts:
        part = parts[path] = read_document(path, Trajectory)
        if part and part.continued_trajectory_ref:
            path = path.parent / file_name(part.continued_trajectory_ref)
    return parts


def _companions(path: Path) -> list[Path]:
    return [stored(other) or other for other in _related(uncompressed(path))]


def _related(path: Path) -> Iterator[Path]:
    if path.name == RESULT_FILE:
        # A trial with a trajectory here has no steps, so most results need not be read twice.
        if stored(main := path.parent / "agent" / _MAIN_FILE):
            yield main
            return
        for folder in (read_document(path, Trial) or Trial()).runs(path.parent):
            yield from (folder, *candidates(folder))
        return
    main_files = _main_files(path)
    for main in main_files:
        yield from _parts(main)
    yield from filter(None, (result_file(main.parent) for main in main_files or [path]))


def _place_of(path: Path, trajectory: Trajectory) -> _Place:
    for main in _main_files(path):
        files = _parts(main)
        parts = [part for part in files.values() if part]
        if path in files:
            return _Place(main.parent, parts, earlier=parts[: list(files).index(path)])
        if any(path.name in part.subagent_files() for part in parts):
            return _Place(main.parent, parts, path.stem.removeprefix("trajectory."))
    return _Place(path.parent, [trajectory])


def _digest(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(value))[:12]


def _run_id(place: _Place, trial: Trial | None, natives: Sequence[Reader]) -> str:
    """Prefer the id that the agent's own log has, so that the two are one run."""
    first = place.parts[0]
    logged = first.session_id or first.trajectory_id
    unique = logged if logged and _UNIQUE_ID.match(logged) else None
    if trial and (not unique or first.agent.name in _NEW_ID_PRODUCERS):
        unique = native_run_id(place.folder, natives) or unique or trial.trial_name
    if unique:
        return unique
    content = [step.content() for step in first.steps]
    return f"{logged or first.agent.name or 'atif'}-{_digest(content)}"


def _read(natives: Sequence[Reader], source: Source) -> Iterator[Event]:
    if uncompressed(source.path).name != RESULT_FILE:
        for trajectory in source.records(Trajectory):
            yield from _events(source, trajectory, natives)
        return
    for result in source.records(Trial):
        if not result.task_name:  # a trajectory that was saved under this name
            yield from _events(source, read_document(source.path, Trajectory), natives)
            continue
        for folder, trial in result.runs(source.path.parent).items():
            if not stored(folder / _MAIN_FILE):
                yield from events_without_trajectory(source, trial, native_run_id(folder, natives))


def _events(
    source: Source, trajectory: Trajectory | None, natives: Sequence[Reader]
) -> list[Event]:
    if not (trajectory and trajectory.steps):
        return []
    place = _place_of(uncompressed(source.path), trajectory)
    trial = trial_of(place.folder)
    timing = trial.agent_execution if trial else None
    times = (step.timestamp for step in trajectory.own_steps() if step.timestamp)
    started = next(times, timing.started_at if timing else None)
    session = Session(source, _run_id(place, trial, natives), started)
    _describe(session, place.parts[0], trial)

    for part in place.earlier:
        _read_steps(session, part, None)
    own_start = len(session.events) + 1
    _read_steps(session, trajectory, place.subagent)
    session.agent = None
    session.ts = max((event.ts for event in session.events if event.ts), default=None)
    _add_total(session, trajectory, place)
    is_continued = trajectory.continued_trajectory_ref
    if trial and not place.subagent and not is_continued:
        add_outcome(session, trial)
    events = session.close()
    if is_continued or place.earlier:  # they may have no times, and their names don't sort
        for number, event in enumerate(events):
            event.step_index = number
    return events if trajectory is place.parts[0] else events[own_start:]


def _describe(session: Session, first: Trajectory, trial: Trial | None) -> None:
    extra = first.agent.extra or AgentExtra()
    session.git_branch = next(iter(extra.git_branches or ()), None)
    session.describe(
        extra.cwd or next(iter(extra.cwds or ()), None),
        agent_name=first.agent.name,
        version=first.agent.version,
        trial=trial.trial_name if trial else None,
    )


def _read_steps(session: Session, trajectory: Trajectory, subagent: str | None) -> None:
    opening = [(step.timestamp, step.message) for step in trajectory.own_steps()[:1]]
    name = _digest([trajectory.session_id, trajectory.trajectory_id, subagent, opening])
    StepReader(session, trajectory, subagent).read(f"{session.start.run_id}:{name}")
    for number, embedded in enumerate(trajectory.subagent_trajectories or (), start=1):
        _read_steps(session, embedded, embedded.trajectory_id or f"{name}-{number}")


def _add_total(session: Session, trajectory: Trajectory, place: _Place) -> None:
    """A run's totals add up, so a file gives one only if no other file's total covers it."""
    if trajectory.continued_trajectory_ref:
        return
    if place.subagent and not totals_omit_subagents(place.parts):
        return
    embedded = trajectory.subagent_trajectories or []
    separate = embedded if embedded and totals_omit_subagents([trajectory]) else []
    total, exceeds_steps = total_of([trajectory, *separate], session.events)
    if len(place.parts) == 1 and not place.parts[0].subagent_files():
        if not exceeds_steps:
            return
        models = {event.model for event in session.events if event.model}
        total.model = models.pop() if len(models) == 1 else None
    session.add(total, f"{session.start.run_id}:total:{place.subagent}")
    if total.ts and any(event.agent and event.ts == total.ts for event in session.events):
        with suppress(ValueError, OverflowError):  # a request after a total would count on top
            total.ts = (datetime.fromisoformat(total.ts) + timedelta(microseconds=1)).isoformat()


def _titles(find: Find) -> Iterator[tuple[str | None, Any]]:
    """Terminus puts the task at the end of a first prompt that is the same for every run."""
    records = list(find(b'"terminus-2"'))
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        (record,) = records
        _, task = record["steps"][0]["message"].split("\nTask Description:\n", 1)
        yield None, task.partition("\nCurrent terminal state:")[0].strip()


def reader(natives: Sequence[Reader]) -> Reader:
    """`natives` are the formats in which an agent may have written its own log of a trial."""
    return Reader(
        "atif",
        _recognises,
        partial(_read, natives),
        recognises_file=starts_with(_START),
        companions=_companions,
        titles=_titles,
        is_conversion=True,
    )
