"""How a format is declared, and the records that its reader is given."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from episodic_analysis.readers.advice import Advice
from episodic_analysis.readers.lines import Block
from episodic_analysis.readers.repair import Problem, repair, too_deep
from episodic_analysis.schema import Event

T = TypeVar("T")
Find = Callable[[bytes], Iterator[dict[str, Any]]]  # a file's records that hold these bytes
FIRST_BYTES, FIRST_LINES = 512, 200  # that can show a file's format
_MAX_BAD_FIELDS = 20
_NO_PATH = Path()
_PATH_STEP = re.compile(r"\.([^.\[`]+)|\[(\d+)\]")


@dataclass
class Source:
    """The numbered lines of one file, or of a part of it."""

    path: Path
    lines: Iterable[tuple[int, bytes]]
    text: bool = False  # whether to fill the events' text fields
    unfinished_line: int | None = None  # the last line, if no newline ends it
    line: int = 0  # the line of the record most recently yielded
    problems: list[Problem] = field(default_factory=list)

    def records(self, kind: type[T]) -> Iterator[T]:
        """Decode each line as a msgspec type. Damage becomes `problems`, never an error."""
        decode: Callable[[Any], T] = _decoder(kind)  # type: ignore[arg-type]
        for number, data in self.lines:
            self.line = number
            try:
                record = decode(data)
            except (ValueError, RecursionError):
                objects, problems = repair(data, self.line, last=self.line == self.unfinished_line)
                self.problems += problems
                decoded = (self.decode(whole, kind) for whole in objects)
                yield from (record for record in decoded if record is not None)
            else:
                yield record

    def decode(self, data: bytes | str | msgspec.Raw, kind: type[T]) -> T | None:
        """Decode a part of the current line. A field of the wrong type is reported and left out."""
        decode: Callable[[Any], T] = _decoder(kind)  # type: ignore[arg-type]
        for _ in range(_MAX_BAD_FIELDS):
            try:
                return decode(data)
            except msgspec.ValidationError as error:
                where = str(error).partition(" - at `$")[2].rstrip("`")
                data = _remove_value(data, where)
                if not data:
                    self.problems.append(Problem(self.line, "error", "not_an_event", str(error)))
                    return None
                self.warn("bad_field", f"{where.lstrip('.')}: {str(error).partition(' - at ')[0]}")
            except RecursionError:
                self.problems.append(too_deep(self.line))
                return None
            except ValueError:
                data = self._repaired(data)
        self.problems.append(Problem(self.line, "error", "not_an_event", "too many bad fields"))
        return None

    def warn(self, code: str, message: str) -> None:
        """Report a fault on the current line. The message must not quote the log's text."""
        self.problems.append(Problem(self.line, "warning", code, message))

    def _repaired(self, data: bytes | str | msgspec.Raw) -> bytes:
        # A part kept raw was never checked for stray bytes and lone surrogates.
        part = data.encode(errors="replace") if isinstance(data, str) else bytes(data)
        objects, problems = repair(b'{"":%b}' % part, self.line)
        self.problems += [problem for problem in problems if problem.severity == "warning"]
        return objects[0][4:-1] if objects else b"null"


@dataclass(frozen=True)
class Traits:
    """What other modules need to know about a format. The defaults suit a transcript."""

    name: str
    _: KW_ONLY
    # An agent's events keep the order of the file, because its clock can run backwards.
    file_order: bool = True
    # The log holds all that the model said, so a response without text had none.
    has_all_replies: bool = True
    # A call's time is its start, as in a span. Otherwise a call with a duration is logged last.
    timed_from_start: bool = False
    # The agent's code logs a run's start, phases and completion. Otherwise the log is a
    # conversation, whose last message shows how it ended and whose user is a person to wait for.
    logs_run_events: bool = False
    # An event gets the same `uid` from every version of this package, so an archive can keep it.
    stable_uids: bool = True
    # Each model request is logged. A log without them gives way to another log of the same run.
    has_requests: bool = True
    # The log can be made from another, to which it gives way. Its events with a `ticket` stay.
    is_conversion: bool = False
    # A run's id is never used for another run, so an archive needs no times to join its pieces.
    unique_ids: bool = False
    # How to make each change of the savings plan.
    advice: Advice = field(default_factory=Advice)


@dataclass(frozen=True)
class Reader(Traits):
    """A log format: how to recognise it and read it, and its traits."""

    recognises: Callable[[dict[str, Any]], bool]  # given one of a JSON file's first records
    read: Callable[[Source], Iterator[Event]]
    # Each line's events depend on that line alone, so reading can start at any line.
    resumable: bool = False
    # Given a file's path and `FIRST_BYTES`. This is asked before `recognises`.
    recognises_file: Callable[[Path, bytes], bool] | None = None
    # Yields each record of such a file as a JSON object, if the file is not JSON text. Each then
    # counts as a line. `containers` opens zip and SQLite files.
    unpack: Callable[[Path], Iterator[bytes]] | None = None
    # The other files that reading this one depends on, whether they exist yet or not.
    companions: Callable[[Path], Iterable[Path]] | None = None
    # Yields the titles that a file logs, each after its run's id, or None for any run of the file.
    # The last one wins. They are read only when someone asks, and are never cached.
    titles: Callable[[Find], Iterable[tuple[str | None, Any]]] | None = None


def source_of(path: str | Path, blocks: Iterable[Block], text: bool = False) -> Source:
    def lines(block: Block) -> Iterator[tuple[int, bytes]]:
        source.unfinished_line = block.numbers[0] if block.unfinished else None
        return block.lines()

    file = path if isinstance(path, Path) else Path(path)  # making a `Path` is slow
    source = Source(file, chain.from_iterable(map(lines, blocks)), text)
    return source


def first_records(block: Block) -> Iterator[dict[str, Any]]:
    return Source(_NO_PATH, islice(block.lines(), FIRST_LINES)).records(dict)


@cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    return msgspec.json.Decoder(kind, strict=False).decode


def _remove_value(data: bytes | str | msgspec.Raw, where: str) -> bytes:
    """Remove the value at a msgspec error path, such as `.message.content[0].id`."""
    steps = [key or int(index) for key, index in _PATH_STEP.findall(where.partition("[...]")[0])]
    try:
        parent = value = msgspec.json.decode(data)
        for step in steps[:-1]:
            parent = parent[step]
        del parent[steps[-1]]
    except (LookupError, TypeError, ValueError, RecursionError):
        return b""
    return msgspec.json.encode(value)
