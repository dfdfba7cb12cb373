"""Each run's charges in order, as arrays, and where a cap would stop the run."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import ibis
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.analyses.counted_runs import counted_runs
from episodic_analysis.columnar import Rows, changes, find, order_by
from episodic_analysis.log import Log
from episodic_analysis.selection.log_tables import in_span
from episodic_analysis.tables.cost.charges import or_zero

MIN_SHARE = 0.01  # of spend, for a saving to be worth naming
ROUNDING_USD = 1e-9  # ten cents and twenty cents don't pass a cap of thirty


class Charges:
    """The counted runs' rows of `spend`, in order of run and step. `runs` has a row for each run.

    A replay needs a run's whole history, so all of its charges are here. Only those that are
    `inside` the log's span count towards a saving.
    """

    def __init__(self, log: Log, *columns: str) -> None:
        runs = counted_runs(log).select(
            "run_id", "source", "status", "cost_complete", "hit_ceiling"
        )
        self.runs = Rows.from_table(runs.to_pyarrow().sort_by("run_id"))
        spend = log.spend.select("run_id", "step", "cost_usd", "is_call", *columns)
        rows, run, keys = self._fetch(spend)
        order = order_by(keys)
        self.rows, self.run, self._keys = rows.take(order), run[order], keys[order]
        self.cost = or_zero(self.rows.numbers("cost_usd"))
        self.inside = np.ones(len(order), bool)
        if (in_the_span := in_span(log, log.spend)) is not log.spend:
            self.inside[:] = False
            self.inside[self.locate(in_the_span.select("run_id", "step"))[1]] = True
        self.spend_usd = float(self.cost[self.inside].sum())

    def locate(self, table: ibis.Table) -> tuple[Rows, np.ndarray]:
        """Fetch the rows whose `run_id` and `step` are those of a charge, with each one's place."""
        rows, _, keys = self._fetch(table)
        places = find(self._keys, keys)
        return rows.take(np.flatnonzero(places >= 0)), places[places >= 0]

    def by_run(self, amounts: np.ndarray) -> np.ndarray:
        return np.bincount(self.run, amounts, len(self.runs))

    def saved(self, cost: np.ndarray) -> np.ndarray:
        """What each run would have saved inside the span, had its charges been `cost`."""
        return self.by_run((self.cost - cost) * self.inside)

    def example(self, saved: np.ndarray) -> str:
        """The run that saves most."""
        return str(self.runs["run_id"][int(saved.round(8).argmax())].as_py())

    def _fetch(self, table: ibis.Table) -> tuple[Rows, np.ndarray, np.ndarray]:
        rows = Rows.from_table(table.to_pyarrow())
        ids, known = (each["run_id"].cast(pa.string()) for each in (rows, self.runs))
        run = pc.index_in(ids, known).fill_null(-1).to_numpy().astype(np.int64)
        keys = (run << 32) + or_zero(rows.numbers("step")).astype(np.int64)
        counted = np.flatnonzero(run >= 0)
        return rows.take(counted), run[counted], keys[counted]


class Stop(NamedTuple):
    """What a cap does."""

    cost: np.ndarray  # of each charge
    stopped: np.ndarray  # whether each run passes the cap inside the span, or is cut short there


def under_caps(
    charges: Charges, cost: np.ndarray, caps: Iterable[float], counts: np.ndarray | bool = True
) -> Iterator[Stop]:
    """For each cap, stop each run once the sum of its charges that `counts` has passed it."""
    capped = cost * counts
    # Summed run by run, so that rounding doesn't depend on the other runs.
    spent = pd.Series(capped).groupby(charges.run).cumsum().to_numpy()
    is_total = ~charges.rows.is_true("is_call")
    for cap in caps:
        is_over = spent > cap + ROUNDING_USD
        is_later = np.roll(is_over, 1) & ~changes(charges.run)
        # The request that passes the cap is paid in full. A total stands for many, so it is cut.
        paid = np.where(is_over & is_total, cost - (spent - cap), cost)
        yield Stop(np.where(is_later, 0, paid), charges.by_run(is_over & charges.inside) > 0)
