"""Scheduling the simulated runs, and writing them through the Recorder."""

from datetime import UTC, datetime
from pathlib import Path
from random import Random

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.recording.file_names import log_path
from episodic_analysis.recording.recorder import Recorder
from episodic_analysis.simulation.agent import Agent
from episodic_analysis.simulation.session import OPUS, SONNET, Clock, Session, Stop
from episodic_analysis.simulation.settings import Fleet, Planted, Story
from episodic_analysis.simulation.tuned_session import TunedSession

_PROJECTS = {"BILL": "applyDiscount", "SHOP": "priceBasket", "SHIP": "quoteFreight"}
_BUDGETS = {"refine": 0.5, "execute": 0.75}
_STUCK = {"SHOP-77": "refine", "BILL-310": "refine", "SHIP-204": "execute"}
# How far through the fleet each story of a single run falls. BILL-482 first fails, then succeeds.
_PLACES: tuple[tuple[float, Story], ...] = (
    (0.60, "long_success"), (0.40, "damaged_line"), (0.79, "cost_outlier"), (0.83, "loop"),
    (0.87, "crash"), (0.92, "forced_draft"), (0.96, "forced_draft"),
)  # fmt: skip


def simulate(folder: Path, fleet: Fleet) -> list[Planted]:
    """Write a fleet's logs into a new or empty folder, the same bytes every time.

    Return the stories that belong to single runs, and every cache miss, as a test's answer key.
    """
    if folder.exists() and any(folder.iterdir()):
        raise EpisodicError(f"{folder} is not empty. Simulate into a new folder.")
    clock, planted = Clock(), []
    recorder = Recorder(folder, keep_days=0, clock=clock)
    places = {int(share * fleet.runs): story for share, story in _PLACES}
    draft = int(_PLACES[-1][0] * fleet.runs)
    places[draft + 1] = "leaked_flag"
    for number in range(fleet.runs):
        story = places[number] if places.get(number) in fleet.stories else None
        random = Random(f"{fleet.seed}/{number}")
        run_id = f"{random.getrandbits(40):010x}"
        # The last hour is left free, so that runs are over by the end.
        ago = (1 - (number + random.random()) / fleet.runs) * (fleet.days * 86_400 - 3600) + 3600
        clock.now = fleet.end.timestamp() - ago
        day = datetime.fromtimestamp(clock.now, UTC).date()
        fails = story == "crash" or (story == "forced_draft" and number != draft)
        planted += _run(recorder, clock, fleet, random, run_id, number, story, fails)
        _store(log_path(folder, run_id), story, f"{day}.jsonl" if fleet.file_per == "day" else None)
    if recorder.faults:
        raise EpisodicError(f"Could not write all of the simulated fleet to {folder}.")
    return planted


def _run(
    recorder: Recorder,
    clock: Clock,
    fleet: Fleet,
    random: Random,
    run_id: str,
    number: int,
    story: Story | None,
    fails: bool,
) -> list[Planted]:
    index = random.randrange(max(1, fleet.runs // 4))
    project, function = list(_PROJECTS.items())[index % len(_PROJECTS)]
    ticket, difficulty = f"{project}-{500 + index}", Random(f"{fleet.seed}/t{index}").random()
    if story == "forced_draft":
        ticket, function = "BILL-482", "calculateInvoiceTotal"
    elif "ceilings" in fleet.stories and number % 23 == 9 and not story:
        ticket = list(_STUCK)[number % len(_STUCK)]
    changed = "prompt_change" in fleet.stories and number >= fleet.runs / 2
    flawed = random.random() < 0.12 * difficulty + (0.26 if changed else 0)
    on_opus = random.random() < 0.15
    with recorder.run(run_id, ticket, prompt_version="v42" if changed else "v41") as episode:
        session = (TunedSession if fleet.tuning else Session)(
            episode,
            fleet,
            random,
            clock,
            model=OPUS if story == "cost_outlier" or (on_opus and not story) else SONNET,
            prefix=17_000 if changed else 14_000,
            budgets=_BUDGETS if "ceilings" in fleet.stories and not story else {},
            flaky=not story and ticket not in _STUCK,
        )
        flawed = fails if story else flawed
        reads = random.randint(0, fleet.tuning.extra_reads) if fleet.tuning else int(changed)
        agent = Agent(session, ticket, function, story, _STUCK.get(ticket), flawed, reads)
        try:
            episode.set_outcome(output=agent.solve())
        except Stop:
            episode.set_outcome(success=False)
    return session.planted + ([Planted(story, run_id)] if story else [])


def _store(path: Path, story: Story | None, day_file: str | None) -> None:
    """Damage a run's log as a crash or a bad disk would, and move it to its day's file."""
    lines = path.read_bytes().splitlines(keepends=True)
    last_call = max((n for n, line in enumerate(lines) if b'"tool_call"' in line), default=1)
    if story == "crash":
        lines = lines[:last_call]
    elif story == "damaged_line":
        lines[last_call] = lines[last_call][:90] + b"\n"
    path.unlink()
    with path.with_name(day_file or path.name).open("ab") as file:
        file.writelines(lines)
