"""The savings plan's forecasts, against running the simulated agent again with each change."""

import tempfile
from dataclasses import replace
from pathlib import Path

import episodic_analysis as ea
from episodic_analysis.analyses.savings.options import options
from episodic_analysis.analyses.savings.requests import Requests
from episodic_analysis.analyses.savings.resizing import Changes, replay, saving_range
from episodic_analysis.simulation.fleet import simulate


def simulated(folder, fleet):
    path = Path(tempfile.mkdtemp(dir=folder))
    simulate(path, fleet)
    return ea.load(path, as_of=fleet.end, cache=False)


def planned(log):
    """The setting of each row of the plan but the model's, and all of them together."""
    rows = set(ea.savings_plan(log).table.change)
    settings = {
        kind: option.setting
        for kind, tried in options(Requests(log)).items()
        for option in tried
        if option.change in rows and kind != "model"
    }
    if len(settings) > 1:
        settings["joint"] = {name: x for each in settings.values() for name, x in each.items()}
    return settings


def rerun(folder, fleet, log, setting):
    """Return the forecast's low end, likely saving and high end, and what was really saved."""
    requests, changes = Requests(log), Changes(**setting)
    likely = requests.charges.saved(replay(requests, changes)).sum()
    low, high = saving_range(requests, changes, likely)
    tuning = replace(fleet.tuning, **{k: x for k, x in setting.items() if k != "cap_usd"})
    after = simulated(folder, replace(fleet, tuning=tuning, cap_usd=setting.get("cap_usd")))
    return low, likely, high, requests.charges.spend_usd - after.spend.cost_usd.sum().execute()
