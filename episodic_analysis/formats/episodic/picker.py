"""Which logged key gives each field its value."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import NAME, Rows, null_unless, present
from episodic_analysis.formats.episodic.mapping import LOGGED, squash
from episodic_analysis.readers import values


class Picker:
    """Gives each logged value to the first field that claims it, and keeps the rest."""

    def __init__(self, logged: dict[str, pa.Array], size: int, paths: dict[str, list[str]]) -> None:
        self._logged, self._size, self._paths = dict(logged), size, paths
        self._taken: dict[str, np.ndarray] = {}
        self._events = Rows({}, size)
        self._on: dict[tuple[str, ...], np.ndarray] = {}
        self._keys: dict[str, list[str]] = {}
        for key in logged:
            self._keys.setdefault(squash(key), []).append(key)
        self.used: dict[str, list[str]] = {}

    def narrow(self, row: np.ndarray, event: pa.Array) -> None:
        """Go from one row a line to one row an event."""
        if len(row) != self._size or (row != np.arange(len(row))).any():
            self._logged = {key: column.take(row) for key, column in self._logged.items()}
            self._taken = {key: taken[row] for key, taken in self._taken.items()}
        self._size, self._events = len(row), Rows({"event": event}, len(row))

    def pick(
        self, name: str, accepts: Callable[[str], bool | None] | None = None
    ) -> pa.Array | None:
        """A field's logged values. One for which `accepts` gives None is left for `extra`."""
        keys = [
            k for p in self._paths[name] for k in ([p] if p[0] == "=" else self._keys.get(p, ()))
        ]
        if not keys:
            return None
        on = LOGGED[name].on
        if on and on not in self._on:
            self._on[on] = self._events.is_in("event", *on)
        wanted = self._on[on] if on else np.ones(self._size, bool)
        picked = None
        for key in keys:
            column = self._logged[key] if key in self._logged else pa.repeat(key[1:], self._size)
            usable = values.each_distinct(column, accepts, pa.bool_()) if accepts else column
            if (takes := wanted & present(usable)).any():
                if np.count_nonzero(takes) < len(column) - column.null_count:
                    column = null_unless(takes, column)
                picked = column if picked is None else pc.coalesce(picked, column)
                wanted = wanted & ~takes
                self.mark_taken(key, takes)
                self.used.setdefault(name, []).append(key)
        return picked

    def mark_taken(self, key: str, rows: np.ndarray) -> None:
        self._taken[key] = rows | self._taken[key] if key in self._taken else rows

    def untaken(self, wanted: Callable[[str], bool], rows: np.ndarray) -> dict[str, pa.Array]:
        """For some keys, the values in these rows that no field took."""
        found = {}
        for key in filter(wanted, self._logged):
            free = rows & self._is_free(key)
            if free.any():
                found[key] = null_unless(free, self._logged[key])
        return found

    def beside(self, wanted: str, taken: str) -> pa.Array:
        """One squashed key's values, as names, in the rows where a field took another's."""
        keys, others = (
            [*self._keys.get(k, ()), *self._keys.get(f"payload.{k}", ())] for k in (wanted, taken)
        )
        rows = np.any([self._taken[key] for key in others if key in self._taken], axis=0)
        if not (keys and rows.any()):
            return pa.nulls(self._size, NAME)
        return values.names(pc.if_else(rows, pc.coalesce(*map(self._logged.get, keys)), None))

    def left(self) -> dict[str, tuple[np.ndarray, pa.Array]]:
        """For each key, the rows where no field took its value, and those values."""
        rows = {key: np.flatnonzero(self._is_free(key)) for key in self._logged}
        return {key: (at, self._logged[key].take(at)) for key, at in rows.items() if len(at)}

    def _is_free(self, key: str) -> np.ndarray:
        has_value = present(self._logged[key])
        return has_value & ~self._taken[key] if key in self._taken else has_value
