"""A good run as a regression test: record it once, then check the agent against it."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from episodic_analysis.exceptions import EpisodicError, ReplayMismatch
from episodic_analysis.recording.episode import Episode
from episodic_analysis.recording.recorder import Recorder
from episodic_analysis.recording.tools.arguments import names_in
from episodic_analysis.recording.tools.frameworks import Tool
from episodic_analysis.recording.tools.side_effects import acts
from episodic_analysis.recording.values import to_masked_json
from episodic_analysis.recording.wrappers import Function
from episodic_analysis.replay.differences import brief, canonical, difference
from episodic_analysis.replay.player import Player
from episodic_analysis.replay.replay import Replay
from episodic_analysis.replay.results import Restore


class GoldenRun:
    """One golden run. An agent that uses `ea.instrument` and `ea.tool` needs only `output`."""

    def __init__(self, backing: Episode | Player, ignore: Collection[str], live_model: bool):
        self._backing, self._ignore, self._live_model = backing, names_in(ignore), live_model
        self.output: Any = None  # set this to the agent's final output, to have it compared

    def tool(
        self,
        function: Tool,
        name: str | None = None,
        ignore: Collection[str] = (),
        *,
        restore: Restore = None,
    ) -> Tool:
        """As `Player.tool`."""
        if isinstance(self._backing, Episode):
            return self._backing.tool(function, name, self._ignore | names_in(ignore))
        return self._backing.tool(function, name, ignore, restore=restore)

    def model(
        self,
        function: Function,
        ignore: Collection[str] = (),
        *,
        restore: Restore = None,
        match_prompt: bool | None = None,
    ) -> Function:
        """As `Player.model`."""
        if isinstance(self._backing, Episode):
            return self._backing.model(function, ignore=self._ignore | names_in(ignore))
        if self._live_model:
            return function
        return self._backing.model(function, ignore, restore=restore, match_prompt=match_prompt)


@contextmanager
def recorded(path: Path, ignore: Collection[str]) -> Iterator[GoldenRun]:
    """Run everything live. A block that raises leaves the old recording as it was."""
    from episodic_analysis.loading import load

    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(folder, "DEBUG")
        with recorder.run(path.stem) as episode:
            episode.take_inner_runs()
            yield (run := GoldenRun(episode, ignore, live_model=True))
            episode.set_outcome(output=run.output)
        if recorder.faults:
            raise EpisodicError(f"Part of the run could not be recorded, so {path} is unchanged.")
        load(folder, cache=False).run(episode.run_id).replay().save(path)


@contextmanager
def replayed(
    path: Path,
    ignore: Collection[str],
    safe: Collection[str],
    match_prompt: bool | None,
    live_model: bool,
) -> Iterator[GoldenRun]:
    """A live model may make the recorded calls in any order, and skip those that only look."""
    replay = Replay.load(path)
    if replay.cut is not None:
        raise EpisodicError(f"{path} is cut, so tools would run live. Save the whole run.")
    if live_model and replay.output is None:
        raise EpisodicError(f"{path} holds no output to compare. Set run.output, and record again.")
    player = replay.player(
        ignore, ordered=not live_model, safe=safe, match_prompt=match_prompt, live_model=live_model
    )
    run = GoldenRun(player, ignore, live_model)
    try:
        with player.answering(expect_requests=not live_model):
            yield run
    except Exception:
        player.assert_matched()
        raise
    if live_model:
        player.assert_matched()
        _require_acting_calls(player)
    else:
        player.assert_finished()
    old, new = (
        canonical(each, names_in(ignore)) for each in (replay.output, to_masked_json(run.output))
    )
    if replay.output is not None and (diff := difference(old, new)):
        unset = " The test never set run.output." if run.output is None else ""
        raise ReplayMismatch(f"The output differs.{unset}\n{diff}")
    if replay.output is None and run.output is not None:
        raise ReplayMismatch("The recording holds no output to compare with.")


def _require_acting_calls(player: Player) -> None:
    """The output can stay the same although the work was not done."""
    for call in player.unplayed():
        failed = call.is_error or call.was_cancelled or call.line.get("reports_error")
        if call.tool is None or failed or call.is_unwrapped:
            continue
        if acts(call.tool, call.line.get("acts")):
            raise ReplayMismatch(
                f"{call.place}: the agent never called {call.tool}({brief(call.args)}). If that"
                " tool changes nothing, wrap it with ea.tool(acts=False), and record again.",
                call.step,
            )
