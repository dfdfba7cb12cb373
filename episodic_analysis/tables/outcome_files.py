"""Runs' outcomes and labels, from the user's spreadsheet or data frame."""

import csv
import io
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.formats.episodic.flag_states import snake_case
from episodic_analysis.paths import local_path
from episodic_analysis.readers.values import flag
from episodic_analysis.tables.status import label_name
from episodic_analysis.text.masking import mask

Row = dict[str, str]
_KEYS = ("run_id", "ticket")
_SAME = {"runid": "run_id", "session_id": "run_id", "ticket_id": "ticket"}
_NO_ANSWER = ("", "n/a", "#n/a", "na", "nan", "null", "none", "-", "?", "unknown")
# A spreadsheet saves TRUE and FALSE in its user's language.
_TRANSLATED = dict.fromkeys(("wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro", "t"), True)
_TRANSLATED |= dict.fromkeys(("falsch", "faux", "falso", "onwaar", "f"), False)
_NEEDED = {
    "outcomes": "a `success` column, and a `run_id` or a `ticket` column",
    "labels": "a `run_id` or a `ticket` column, and a column for each label",
}


def match_outcomes(
    outcomes: str | os.PathLike[str] | pd.DataFrame,
    runs: list[dict[str, Any]],
    kind: str = "outcomes",
) -> tuple[pd.DataFrame, list[tuple[str, int, str, str, str]]]:
    """Return each run's new `status`, `ticket` and labels, and the rows that match no run.

    If `kind` is "labels", no status is set, and `success` is a label like any other.
    """
    if isinstance(outcomes, pd.DataFrame):
        name, rows = kind, _frame_rows(outcomes, kind)
    else:
        name, rows = Path(outcomes).name, _file_rows(local_path(outcomes), kind)
    known: dict[tuple[str, str], list[str]] = defaultdict(list)
    for run in sorted(runs, key=_recency):
        for key in _KEYS:
            known[key, run[key]].append(run["run_id"])
    given: dict[str, Row] = {}
    first_verdicts: dict[tuple[str, str], tuple[int, str]] = {}
    problems = []
    # A row about one run comes last, to win over a row about its ticket.
    for line, row in sorted(rows, key=lambda numbered: "run_id" in numbered[1]):
        key = "run_id" if "run_id" in row else "ticket"
        value = row.pop(key, "")
        if (key, value) not in known:
            about = f"no run has the {key} {mask(value)[:80]!r}" if value else "no run_id or ticket"
            problems.append((name, line, "warning", f"unmatched_{kind[:-1]}", about))
            continue
        status = _status(row.pop("success", ""), f"{name}:{line}") if kind == "outcomes" else None
        facts = {k if k == "ticket" else label_name(k): mask(v) for k, v in row.items()}
        if status:
            first, earlier = first_verdicts.setdefault((key, value), (line, status))
            if earlier != status:
                raise EpisodicError(
                    f"{name}:{line}: {key} {value} {status} here, but {earlier} on line {first}. "
                    "Give each run one row, with its run_id."
                )
        for run_id in known[key, value]:
            given.setdefault(run_id, {"run_id": run_id}).update(facts)
        if status:  # a ticket that was solved in the end says nothing about its earlier runs
            given[known[key, value][-1]]["status"] = status
    frame = pd.DataFrame(list(given.values()) or {"run_id": []}, dtype="string")
    return frame, sorted(problems)


def _recency(run: dict[str, Any]) -> tuple[bool, float, str, int]:
    started = run["started_at"].timestamp() if run.get("started_at") else 0
    return run.get("counted", True), started, run.get("file", ""), run.get("line", 0)


def _status(word: str, where: str) -> str | None:
    if word.lower() in _NO_ANSWER:
        return None
    plain = re.sub(r"(?<=^[01])[.,]0*$", "", word)  # a spreadsheet's 1.00 or 0,0
    if (success := _TRANSLATED.get(word.lower(), flag(plain))) is None:
        raise EpisodicError(
            f"{where}: success is {word[:40]!r}. Write true or false, or leave it empty."
        )
    return "succeeded" if success else "failed"


def _file_rows(path: Path, kind: str) -> list[tuple[int, Row]]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise EpisodicError(f"Can't read the {kind} in {path}: {error.strerror}.") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise EpisodicError(f"{path} is a workbook. Save its sheet as CSV.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise EpisodicError(
            f'{path}:{line}: the file is not in UTF-8. In Excel, save it as "CSV UTF-8".'
        ) from None
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        try:
            header = next((names for names in map(_names, reader) if _is_header(names, kind)), None)
            if header:
                return _rows(header, ((reader.line_num, cells) for cells in reader))
        except csv.Error as error:
            raise EpisodicError(f"{path}:{reader.line_num}: {error}") from None
    first_line = mask(text[:200].splitlines()[0] if text else "")
    raise EpisodicError(f"{path} needs {_NEEDED[kind]}. It begins: {first_line!r}")


def _frame_rows(frame: pd.DataFrame, kind: str) -> list[tuple[int, Row]]:
    frame = frame.reset_index() if frame.index.name else frame
    if not _is_header(header := _names(map(str, frame.columns)), kind):
        raise EpisodicError(f"The {kind} need {_NEEDED[kind]}. They have: {', '.join(header)}.")
    cells = (
        frame.convert_dtypes()
        .astype("string")
        .fillna("")
        .replace({"True": "true", "False": "false"})
    )
    return _rows(header, enumerate(cells.to_numpy().tolist(), 1))


def _names(cells: Iterable[str]) -> list[str]:
    return [_SAME.get(name, name) for name in (snake_case(cell.strip()) for cell in cells)]


def _is_header(names: list[str], kind: str) -> bool:
    has_values = "success" in names if kind == "outcomes" else len(names) > 1
    return has_values and any(key in names for key in _KEYS)


def _rows(header: list[str], lines: Iterable[tuple[int, list[str]]]) -> list[tuple[int, Row]]:
    rows = []
    for line, cells in lines:
        pairs = zip(header, map(str.strip, cells), strict=False)
        row = {name: cell for name, cell in pairs if name and cell}
        is_header_again = len(row) > 1 and set(_names(row.values())) <= set(header)
        if row and not is_header_again:
            rows.append((line, row))
    return rows
