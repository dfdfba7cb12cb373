"""Comparing a measure of each run with similar runs."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from episodic_analysis.analyses.statistics.tails import outlier_bound

MIN_RUNS_TO_JUDGE = 10
_MIN_PEERS = 5
_MIN_RATIO = 2
_CHANCE = 0.02  # for one bound; a log meets several, for each measure


def against_peers(
    runs: pd.DataFrame, values: pd.Series, peers: pd.Series, labels: Collection[str]
) -> pd.DataFrame:
    """Compare each value with the median of the narrowest group that has enough of `peers`.

    `runs` has `source`, `ticket`, `model`, and the columns in `labels`. The result has each run's
    `value`, the `usual` one, `times_usual`, whether it stands `apart`, the number of `peers`, and
    the columns that they share (`by`, separated by spaces).
    """
    values = values.astype(float).where(values > 0)
    typical = values.where(peers)
    found = pd.DataFrame({"value": values, "usual": np.nan, "peers": 0, "by": ""})
    if typical.count() < MIN_RUNS_TO_JUDGE:
        return found.assign(times_usual=np.nan, apart=False)
    names = ("source", "ticket", "model", *labels)
    varied = {key for key in names if runs[key].nunique(dropna=False) > 1}
    levels = [["ticket", "model"]] if "ticket" in varied else []
    levels += [["model", *labels], ["model"], []]
    bound = pd.Series(np.inf, index=runs.index)
    for keys in dict.fromkeys(tuple(k for k in ("source", *by) if k in varied) for by in levels):
        groups = typical.groupby([np.zeros(len(runs)), *(runs[k] for k in keys)], dropna=False)
        size = groups.transform("count")
        named = runs[[key for key in keys if key not in labels]].notna().all(axis=1)
        usual = groups.transform("median").where(values.notna() & named & (size >= _MIN_PEERS))
        first = usual.notna() & found.usual.isna()
        found["usual"], found["peers"] = found.usual.fillna(usual), found.peers.mask(first, size)
        found["by"] = found.by.mask(first, " ".join(keys))
        # A wider group's bound also serves narrower ones, which have less to judge a tail by.
        # Peers are judged among themselves, so that costly failures don't hide one.
        ratios = (values / usual).dropna()
        for judged, among in ((peers, ratios[peers]), (~peers, ratios)):
            if len(among) >= MIN_RUNS_TO_JUDGE:
                lower = bound.clip(upper=outlier_bound(among.to_numpy(), _CHANCE))
                bound = bound.mask(judged & found.usual.notna(), lower)
    ratio = values / found.usual
    return found.assign(times_usual=ratio, apart=(ratio >= _MIN_RATIO) & (ratio > bound))
