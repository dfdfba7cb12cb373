"""The file of a saved replay: an episodic log whose first line also has a header."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.paths import replacing, require_replaceable
from episodic_analysis.replay.calls import Line
from episodic_analysis.replay.script import Pending

FORMAT = 1


class Header(msgspec.Struct):
    """What a saved replay's first line holds under `replay`."""

    format: int = FORMAT
    cut: int | None = None
    cut_at: str | None = None
    delegated: list[str] = []  # subagents that a tool ran
    pending: list[Pending] = []
    inherited: list[Line] = []  # for a fork, the conversation that it continues
    absent_parent: str | None = None  # a run that it continues, whose log was not loaded


class _Checked(msgspec.Struct):
    """The fields that playing relies on, in a file that someone may have edited."""

    event: str
    run_id: str
    parent_run_id: str | msgspec.UnsetType = msgspec.UNSET
    call_id: str | msgspec.UnsetType = msgspec.UNSET
    tool: str | msgspec.UnsetType = msgspec.UNSET
    args_hash: str | msgspec.UnsetType = msgspec.UNSET
    phase: str | None = None
    turn: int | None = None


def write(target: Path, lines: list[Line], header: Header, sources: Iterable[Path]) -> None:
    """`sources` are the log's own files, which must never be replaced."""
    # The header goes first: `load` knows a replay by its first bytes, and a prompt can be long.
    lines = [{"replay": header} | lines[0], *lines[1:]]
    try:
        if target.exists() and any(each.exists() and each.samefile(target) for each in sources):
            raise EpisodicError(f"{target} is one of the log's own files. Give another name.")
        require_replaceable(target, "a saved replay", _is_empty_or_replay)
        target.resolve().parent.mkdir(parents=True, exist_ok=True)
        with replacing(target.resolve()) as file:
            file.write(msgspec.json.Encoder().encode_lines(lines))
    except OSError as error:
        raise EpisodicError(f"Can't save the replay as {target}: {error.strerror}.") from None


def read(path: Path) -> tuple[list[Line], Header]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise EpisodicError(f"Can't read the replay {path}: {error.strerror}.") from None
    found = _header_in(data.partition(b"\n")[0])
    if found is None:
        raise EpisodicError(
            f"{path} is not a saved replay. Make one with ea.load(...).run(...).replay()."
        )
    if found.get("format") != FORMAT:
        raise EpisodicError(
            f"{path} is in replay format {found.get('format')!r}, and this version reads"
            f" format {FORMAT}. Upgrade episodic-analysis."
        )
    lines: list[Line] = []
    for number, raw in enumerate(data.rstrip().splitlines(), 1):
        try:
            lines.append(msgspec.json.decode(raw, type=Line))
            msgspec.convert(lines[-1], _Checked)
            if number == 1:
                header = msgspec.convert(lines[0].pop("replay"), Header)
                msgspec.convert(header.inherited, list[_Checked])
        except (ValueError, RecursionError) as error:
            raise EpisodicError(f"{path}:{number}: {error}") from None
    return lines, header


def _is_empty_or_replay(start: bytes) -> bool:
    return not start or start.replace(b" ", b"").startswith(b'{"replay":{"format":')


def _header_in(raw: bytes) -> Line | None:
    try:
        header = msgspec.json.decode(raw, type=Line).get("replay")
    except (ValueError, RecursionError):
        return None
    return header if isinstance(header, dict) and "format" in header else None
