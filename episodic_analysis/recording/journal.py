"""One run's lines: numbered, timed, given a level, and written whatever goes wrong."""

import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import msgspec

from episodic_analysis.recording.active_calls import enclosing_call
from episodic_analysis.recording.context import Scope, phases_of
from episodic_analysis.recording.conversation import Conversation
from episodic_analysis.recording.fields import Fields, split_fields
from episodic_analysis.recording.file_names import log_path
from episodic_analysis.recording.files import RunFiles
from episodic_analysis.recording.provisional import KeptSteps
from episodic_analysis.schema import FLAG, TOOL, TOTAL
from episodic_analysis.text.masking import MASK

_encode = msgspec.json.Encoder().encode
_FRACTIONS = [f".{millisecond:03}Z" for millisecond in range(1000)]
_LEVELS = {"error": "ERROR", "cost_ceiling": "WARN", "compaction": "WARN"}
# Inside a wrapped tool, these events name its step as their `trigger_step`.
_LINKED = frozenset((*FLAG, "error", "tool_call", "llm_call"))
# Anything shorter is a placeholder for a local server, and may be an ordinary word.
_API_KEY = re.compile(rb"(?=.*[A-Za-z])[\w.~+/=-]{12,}")
_UNKNOWN_CALL = (
    "a thread made a call while several runs were open. Start it with asyncio.to_thread or"
    " contextvars.copy_context().run, so that it knows its run"
)


class Journal:
    """Writes the detail of every step at once, since any run may yet crash."""

    def __init__(
        self,
        folder: Path,
        run_id: str,
        parent_run_id: str | None,
        clock: Callable[[], float],
        report_fault: Callable[[Exception], None],
    ) -> None:
        self.run_id = run_id
        self.turn = 0
        self.open_phases: list[Scope] = []
        # The exception of the latest failed call, and that call's step.
        self.last_failure: tuple[BaseException, int | None] | None = None
        self.takes_inner_runs = False  # whether it gets the calls of runs that open inside it
        self._folder, self._parent_run_id, self._clock = folder, parent_run_id, clock
        self.report_fault = report_fault
        self._closed = False
        self._api_keys: tuple[bytes, ...] = ()
        self._files: list[RunFiles] = []  # the last is the one in use
        self.start_in_this_process()
        _journals.add(self)

    def start_in_this_process(self) -> None:
        """A forked child must not reuse its parent's files, step numbers or lock."""
        while self._files:
            self._files.pop().close()
        self.lock = threading.RLock()
        self._only_errors = False
        self.conversation = Conversation()
        self._error_steps: set[int] = set()
        self._unrecovered: dict[object, list[int]] = {}  # each tool's latest failed steps

    @property
    def continues_a_run(self) -> bool:
        return bool(self._files) and self._files[0].recording > 1

    def phases(self) -> list[Scope]:
        """The phases that the caller is in, outermost first."""
        return phases_of(self, self.open_phases)

    def trigger_step(self) -> int | None:
        """The step of the wrapped tool that the caller is in."""
        call = enclosing_call(self)
        return call.step if call else None

    def now(self) -> str:
        second, millisecond = divmod(round(self._clock() * 1000), 1000)
        return _iso(second) + _FRACTIONS[millisecond]

    def hide(self, api_key: bytes) -> None:
        """Mask a key that a request was sent with, whatever its shape, wherever it is quoted."""
        if api_key not in self._api_keys and _API_KEY.fullmatch(api_key):
            self._api_keys += (api_key,)

    def note_unknown_call(self) -> None:
        self.conversation.requested.may_miss_calls = True
        self.report_fault(LookupError(_UNKNOWN_CALL))

    @contextmanager
    def catching_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report_fault(error)

    def write(
        self,
        event: str,
        fields: Fields,
        phases: list[Scope] | None = None,
        *,
        starts_call: bool = False,
        ends_call: int | None = None,
        linked: bool = True,
    ) -> int | None:
        """Return the step's index, or None if it could not be written.

        A wrapped call's two lines get an id from its first step, which `ends_call` gives. A
        `linked` line is tied to the tool that the caller is in, and to the model's request.
        """
        try:
            line: Fields = {"ts": "", "run_id": self.run_id, "step_index": 0, "event": event}
            if self._parent_run_id:
                line["parent_run_id"] = self._parent_run_id
            if phases is None:
                phases = phases_of(self, self.open_phases)
            if phases:
                line["phase"] = phases[-1].phase
            if linked and event in _LINKED and (trigger_step := self.trigger_step()):
                line["trigger_step"] = trigger_step
            detail = split_fields(event, fields, line)
            with self.lock:
                files = self._files_for(event)
                step = line["step_index"] = files.last_step = files.last_step + 1
                line["ts"] = line["ts"] or self.now()
                if linked and event == "tool_call":
                    self.conversation.claim(line, self.turn + 1)
                self._set_turn(event, line, phases)
                if starts_call or ends_call:
                    line["call_id"] = f"c{ends_call or step}"
                if not starts_call:
                    self._set_level(event, line, step)
                self._append(line, detail, files)
                return step
        except Exception as error:
            self.report_fault(error)
            return None

    def _files_for(self, event: str) -> RunFiles:
        """A total covers the steps before it, so it goes after those of any forked child."""
        if self._files:
            files = self._files[-1]
            if event not in TOTAL:
                return files
            if not log_path(self._folder, self.run_id, files.recording + 1).exists():
                return files
            files.close()
        after = self._files[-1].recording if self._files else 0
        self._files.append(RunFiles(self._folder, self.run_id, after))
        self.turn = max(self.turn, self._files[-1].last_turn)
        return self._files[-1]

    def _set_turn(self, event: str, line: Fields, phases: list[Scope]) -> None:
        if "turn" not in line and event == "llm_call":
            line["turn"] = self.turn + 1
        elif self.turn and event not in ("run_start", "phase_start", "phase_end"):
            line.setdefault("turn", self.turn)
        if type(line.get("turn")) is int and line["turn"] != self.turn:
            self.turn = line["turn"]
            for phase in phases:
                phase.turns += 1

    def _append(self, line: Fields, detail: Fields, files: RunFiles) -> None:
        step = line["step_index"]
        # Detail goes first, so that no kill leaves a step without it.
        if detail and (not self._only_errors or step in self._error_steps):
            try:
                head = {"ts": line["ts"], "run_id": self.run_id, "step_index": step}
                files.detail.write(self._encode(head | detail))
            except OSError as error:
                self.report_fault(error)
        try:
            files.skeleton.write(self._encode(line))
        finally:
            if self._closed:  # a thread or a callback has outlived the run
                files.close()

    def _encode(self, line: Fields) -> bytes:
        encoded = _encode(line) + b"\n"
        for key in self._api_keys:
            encoded = encoded.replace(key, MASK.encode())
        return encoded

    def _set_level(self, event: str, line: Fields, step: int) -> None:
        """Give the line its level, and note the steps whose detail even a success keeps."""
        level = _LEVELS.get(event)
        if event in TOOL:
            if line.get("is_error") or line.get("error") or line.get("success") is False:
                level = "WARN"
                call = str(line.get("call_id", ""))[1:]
                steps = [step, int(call)] if call.isdecimal() else [step]
                self._unrecovered.setdefault(line.get("tool"), []).extend(steps)
            elif self._unrecovered and line.get("outcome") != "cancelled":
                self._unrecovered.pop(line.get("tool"), None)
        elif line.get("success") is False:
            level = "ERROR" if event in ("phase_end", "completion") else "WARN"
        if level:
            line.setdefault("level", level)
        if line.get("level") == "ERROR":
            self._error_steps.add(step)
            if type(line.get("trigger_step")) is int:
                self._error_steps.add(line["trigger_step"])

    def close(self) -> None:
        self.last_failure = None
        with self.catching_faults(), self.lock:
            self._closed = True
            for files in self._files:
                files.close()

    def release_detail(self) -> KeptSteps:
        """List the detail files, with the ERROR steps and the failed calls that never recovered.

        A success keeps only those steps. Nor does it get the detail of any other step from now on.
        """
        with self.lock:
            self._only_errors = True
            kept = sorted(self._error_steps.union(*self._unrecovered.values()))
            paths = [files.detail.path for files in self._files]
            return {path.name: kept for path in paths if path.exists()}


def _restart_journals() -> None:
    for journal in _journals:
        journal.start_in_this_process()


_journals: weakref.WeakSet[Journal] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_restart_journals)


@lru_cache(maxsize=1)
def _iso(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%S")
