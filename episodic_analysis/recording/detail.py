"""Reading and rewriting detail files, which hold the private text of each step."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.paths import replacing
from episodic_analysis.recording.apis.reply_text import is_model_reply, reply_text_of
from episodic_analysis.recording.file_names import (
    COMPRESSED,
    DETAIL_SUFFIX,
    detail_path,
    file_stem,
    stored_forms,
    was_recorded,
)
from episodic_analysis.recording.files import DAMAGED, codec_of, opened

Line = dict[str, Any]
_decode = msgspec.json.Decoder(Line).decode


@dataclass(frozen=True)
class DetailFile:
    """`run_id` is None, and `last_at` the file's own time, if it holds no whole line."""

    path: Path
    run_id: str | None
    last_at: datetime


def read_detail(log_file: Path, run_id: str) -> dict[int, dict[str, Any]]:
    """Return the text fields of a run's steps, by step_index; empty if none were kept.

    `run_id` is the id on the logged lines: for a subagent, its own. Besides the schema's text
    fields a step may have `truncated`, a provider's whole reply as `raw_reply`, and `detail` for
    the rest: there `exception` says what a call raised, and `type` names the class of a result or
    reply that JSON could not hold.
    """
    folder, steps = log_file.parent, {}
    # Earlier recordings may have been deleted, so look at least as far as this file's own.
    numbered = re.match(rf"{re.escape(file_stem(run_id))}\.(\d{{1,5}})\.jsonl", log_file.name)
    own = int(numbered[1]) if numbered else 1
    for recording in count(1):
        if recording > own and not was_recorded(folder, run_id, recording):
            break
        for path in stored_forms(detail_path(folder, run_id, recording)):
            for line in detail_lines(path):
                if line.pop("run_id", None) == run_id:
                    line.pop("ts", None)
                    steps[line.pop("step_index")] = _with_reply_text(line)
    return steps


def _with_reply_text(line: Line) -> Line:
    """A provider's reply is stored once, whole. People read its text and its reasoning."""
    if is_model_reply(reply := line.get("reply")):
        words = reply_text_of(reply)
        line |= {"reply": words.text, "raw_reply": reply}
        if words.reasoning:
            line.setdefault("reasoning", words.reasoning)
    return line


def detail_files(folder: Path) -> Iterator[DetailFile]:
    """Find the detail files under a folder, dated by their last step, not their mtime."""
    suffixes = tuple(DETAIL_SUFFIX + end for end in ("", *COMPRESSED))
    for path in sorted(folder.rglob(f"*{DETAIL_SUFFIX}*")):
        if not path.name.endswith(suffixes):
            continue
        with suppress(FileNotFoundError):  # its run has just succeeded
            run_id, last_at = None, datetime.fromtimestamp(path.stat().st_mtime, UTC)
            for line in detail_lines(path):
                with suppress(KeyError, TypeError, ValueError):
                    run_id, last_at = line["run_id"], datetime.fromisoformat(line["ts"])
            yield DetailFile(path, run_id, last_at)


def rewrite_detail(path: Path, change: Callable[[Line], Line | None]) -> None:
    """Pass each line of a finished run's file through `change`, which drops one by giving None."""
    # With this suffix, a draft that a kill leaves behind is never loaded, and is pruned in time.
    codec = codec_of(path)
    with (
        replacing(path, DETAIL_SUFFIX) as draft,
        codec.open(draft, "wb") if codec else nullcontext(draft) as file,
    ):
        for line in filter(None, map(change, detail_lines(path))):
            file.write(msgspec.json.encode(line) + b"\n")


def keep_only(path: Path, steps: Collection[int]) -> None:
    """Delete the detail of all other steps, and the file if nothing is left."""
    if steps and any(line["step_index"] in steps for line in detail_lines(path)):
        rewrite_detail(path, lambda line: line if line["step_index"] in steps else None)
    else:
        path.unlink(missing_ok=True)


def detail_lines(path: Path) -> Iterator[Line]:
    """The whole lines of a detail file, up to any damage to its compression; none if it is gone."""
    try:
        file = opened(path)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise EpisodicError(
            f"{path}: {error.strerror}. Only the user who recorded a run can read its detail."
        ) from None
    with file, suppress(*DAMAGED):
        for raw in file:
            try:
                line = _decode(raw)
            except (msgspec.DecodeError, UnicodeDecodeError):  # cut off by a kill or a full disk
                continue
            if isinstance(line.get("step_index"), int):
                yield line
