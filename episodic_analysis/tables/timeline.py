"""Ordered events, each with its step, phase, attempt, turn and day."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import (
    Groups,
    Rows,
    among,
    changes,
    either,
    find,
    first_seen,
    order_by,
    pick,
    spread,
    to_arrow,
)
from episodic_analysis.tables.events.ordering import lanes


class Timeline:
    """Adds `step` and `day` to the events, and fills `ticket`, `phase` and `turn`."""

    def __init__(self, events: Rows, tz: str) -> None:
        self.events = events
        self.runs = Groups(changes(events.codes("run_id")))
        self.lane = lanes(events)
        self.main = ~events.has("agent")
        # The main agent's events, or its subagents' where its own log is absent.
        self.leading = self.main | ~self.runs.any(self.main)
        self._kinds = events["event"].dictionary.to_pylist()
        self._kind = events.codes("event").astype(np.min_scalar_type(len(self._kinds)))
        events["step"] = self.runs.position() + 1
        self.time = events.numbers("ts")
        events["day"] = self._days(tz)
        named = events.has("ticket")
        ticket = self.runs.first(named & self.main)
        ticket = np.where(ticket < 0, self.runs.first(named), ticket)
        events["ticket"] = events.take(self.runs.repeat(ticket))["ticket"]
        self._fill_phases()
        # `attempts` groups `attempt_rows`, the main agent's events in a phase, by attempt.
        self.attempt_rows, self.attempts = self._find_attempts()
        self.attempt = spread(self.attempts.ids, self.attempt_rows, len(events))
        if not self.main.all():
            parent = self.runs.latest(self.main & ((self.attempt >= 0) | ~events.has("phase")))
            ended = pick(self.is_("phase_end"), parent, True)
            inherited = np.where(ended, -1, pick(self.attempt, parent, -1))
            self.attempt = np.where(self.main, self.attempt, inherited)
        self._fill_turns()

    def is_(self, *kinds: str) -> np.ndarray:
        return among(self._kind, np.array([kind in kinds for kind in self._kinds]))

    def by_agent(self, rows: np.ndarray) -> tuple[np.ndarray, Groups]:
        """Regroup some rows by run and agent, each agent's still in order."""
        rows = rows[order_by(self.lane[rows])]
        return rows, Groups(changes(self.lane[rows]))

    def linked_rows(self, rows: np.ndarray) -> np.ndarray:
        """For each of `rows`, the row that its `trigger_step`, or else its `call_id`, points to."""
        linked, linking = np.full(len(rows), -1), self.events.take(rows)
        links = linking.has("call_id") | linking.has("trigger_step")
        # Few runs have links, and only theirs are searched.
        has_links = np.bincount(self.runs.ids[rows], links, len(self.runs)) > 0
        targets = np.flatnonzero(self.runs.repeat(has_links))
        # Of the events that share an index, the call is the one meant.
        is_call = self.is_("tool_call")
        targets = targets[np.argsort(~is_call[targets], kind="stable")]
        both = np.r_[targets, rows]
        events, lane = self.events.take(both), first_seen(self.lane[both]) * 2.0**32
        size = len(targets)
        if linking.has("call_id").any():
            key = np.where(events.has("call_id"), lane + events.codes("call_id"), np.nan)
            found = pick(targets, find(key[:size], key[size:]), -1)
            linked = np.where(pick(is_call, found, False), found, -1)
        if linking.has("trigger_step").any():
            numbered = self.runs.any(self.events.has("step_index"))[both]
            index = np.where(numbered, events.numbers("step_index"), events.numbers("step"))
            wanted = lane[size:] + linking.numbers("trigger_step")
            found = pick(targets, find((lane + index)[:size], wanted), -1)
            linked = np.where(found >= 0, found, linked)
        return linked

    def mark_waits(
        self, starts: np.ndarray, ends: np.ndarray, busy_starts: np.ndarray, busy_ends: np.ndarray
    ) -> np.ndarray:
        """Set `waited` on the events in some spans of rows, except while a tool or model was busy.

        Return the milliseconds of these waits up to each event.
        """
        timed, elapsed = self.elapsed()
        place = spread(np.arange(len(timed)), timed, len(self.events))

        def covered(first: np.ndarray, last: np.ndarray) -> np.ndarray:
            opened = np.bincount(place[first] + 1, minlength=len(timed) + 1)
            closed = np.bincount(place[last] + 1, minlength=len(timed) + 1)
            return np.cumsum(opened - closed)[:-1] > 0

        idle = covered(starts, ends) & ~covered(busy_starts, busy_ends)
        idle &= ~self.is_("llm_call")[timed]
        waited = self.events.is_true("waited")
        waited[timed[idle]] = True
        self.events["waited"] = waited
        return spread(np.cumsum(np.where(idle, elapsed, 0)) / 1000, timed, len(self.events), 0)

    def elapsed(self) -> tuple[np.ndarray, np.ndarray]:
        """The timed rows in each run's order of time, and the microseconds before each."""
        timed = np.flatnonzero(~np.isnan(self.time))
        timed = timed[order_by(self.runs.ids[timed], self.time[timed])]
        is_first = changes(self.runs.ids[timed])
        return timed, np.where(is_first, 0, np.diff(self.time[timed], prepend=0))

    def _days(self, tz: str) -> pa.Array:
        time = self.runs.fill(self.time)
        if tz != "UTC" and not np.isnan(time).all():
            # Zones change their offsets only on quarter hours, and looking one up is slow.
            quarters, each = np.unique(np.nan_to_num(time) // 900e6 * 900e6, return_inverse=True)
            local = pc.local_timestamp(pa.array(quarters.astype(np.int64), pa.timestamp("us", tz)))
            time = time + (local.view(pa.int64()).to_numpy() - quarters)[each]
        days = (np.fmax(time, 0) / 86_400e6).astype(np.int32)
        return to_arrow(days, ~np.isnan(time)).view(pa.date32())

    def _fill_phases(self) -> None:
        named, ends = self.events.has("phase"), self.is_("phase_end")
        if named.any() and not named.all():
            earlier = self.runs.before((named | ends) & self.main)
            source = np.where(pick(ends, earlier, True), -1, earlier)
            source = np.where(named, np.arange(len(named)), source)
            self.events["phase"] = self.events.take(source)["phase"]

    def _find_attempts(self) -> tuple[np.ndarray, Groups]:
        phase = self.events.codes("phase")
        rows = np.flatnonzero((phase >= 0) & self.main)
        key = self.runs.ids[rows] * (phase.max(initial=0) + 1) + phase[rows]
        order = np.argsort(key, kind="stable")
        rows, begins = rows[order], changes(key[order])
        starts, ends = self.is_("phase_start")[rows], self.is_("phase_end")[rows]
        phases = Groups(begins)
        marker = phases.before(starts | ends)
        # A phase that only labels a stray event, such as a reset between runs, was never tried.
        busy = self.is_("tool_call", "llm_call", "cost_ceiling", "compaction")[rows]
        tried = phases.any(starts | ends | busy)
        begins |= starts & (marker >= 0)
        begins[marker[ends & pick(ends, marker, False)] + 1] = True  # a log that marks only ends
        return rows[tried], Groups(begins[tried])

    def _fill_turns(self) -> None:
        logged = np.where(self.main, self.events.numbers("turn"), np.nan)
        numbered = ~np.isnan(logged)
        turn = logged
        if numbered.any() and not numbered.all():
            earlier = self.runs.latest(numbered)
            same_attempt = pick(self.attempt, earlier, -2) == self.attempt
            turn = np.where(same_attempt, pick(logged, earlier), np.nan)
        if (unnumbered := ~self.runs.any(numbered)).any():
            counted = self.runs.running(self.is_("llm_call") & self.main)
            counted = np.where(unnumbered & (counted > 0), counted, np.nan)
            turn = either(turn, counted)
        self.events["turn"] = self.turn = turn
