"""A run's recording up to a cut: to look at, to save, and to play."""

import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.paths import local_path
from episodic_analysis.replay import messages, saved
from episodic_analysis.replay.calls import MAIN, Call, Line, calls_in
from episodic_analysis.replay.player import Player
from episodic_analysis.replay.saved import Header
from episodic_analysis.replay.script import Script
from episodic_analysis.text.masking import MASK


class Replay:
    """From `Run.replay` or `Replay.load`. Secrets in it are masked.

    - `calls`: the tool calls and model requests before the cut, in order. Each has its `step`,
      `agent`, `tool` (None for a request), `args`, `result` and `gap`. One that a tool made is
      `nested`, and one whose result the log cut short is `partial`.
    - `cut`: the first step that runs live, or None if nothing ever does.

    >>> player = ea.sample().run("25e2653302").replay(turn=2).player()
    >>> player.call("read_ticket", {"id": "BILL-482"})
    'calculateInvoiceTotal rounds twice.'
    """

    def __init__(
        self, lines: list[Line], header: Header, sources: Callable[[], Iterable[Path]] = tuple
    ) -> None:
        self._lines, self._header, self._sources = lines, header, sources
        self.run_id: str = lines[0].get("parent_run_id") or lines[0]["run_id"]
        self.cut = header.cut
        live, calls = {call.step for call in header.pending}, calls_in(lines)
        self.calls = tuple(call for call in calls if call.step not in live)
        self._unfinished = [call for call in calls if call.step in live]  # began before the cut

    @property
    def gaps(self) -> tuple[Call, ...]:
        """The calls that can't be replayed. The `gap` of each says why."""
        return tuple(call for call in self.calls if call.gap)

    @property
    def agents(self) -> list[str]:
        """Who made the calls: "main", and each subagent."""
        return list(dict.fromkeys(call.agent for call in self.calls))

    @property
    def output(self) -> Any:
        """The last `output` that the main agent logged, or None."""
        outputs = (line["output"] for line in self._main()[::-1] if "output" in line)
        return next(outputs, None)

    @property
    def system_prompt(self) -> str | None:
        """The main agent's instructions, where the log holds them."""
        return messages.system_prompt(self._main())

    def player(
        self,
        ignore: Collection[str] = (),
        *,
        agent: str | None = None,
        ordered: bool = True,
        allow_truncated: bool = False,
        safe: Collection[str] = (),
        match_prompt: bool | None = None,
        live_model: bool = False,
    ) -> Player:
        """Return a new player, at the first step.

        - `ignore`: names of arguments that may differ, at any depth.
        - `agent`: play one of `agents` alone. By default, all but the subagents that a tool ran.
        - `ordered`: if false, calls may come in any order, whatever their turns.
        - `allow_truncated`: give a truncated result as it was logged, in place of failing.
        - `safe`: tools that are not wrapped, and may really run before the cut.
        - `match_prompt`: whether prompts must be the recorded ones. By default, only without a cut.
        - `live_model`: send every HTTP request to the real model, and replay only the tools.
        """
        if agent is None:
            agents = {MAIN, *self.agents} - set(self._header.delegated)
        elif agent in (MAIN, *self.agents):
            agents = {agent}
        else:
            raise EpisodicError(f"There is no agent {agent!r}. Choose from: {self.agents}.")
        calls = _playable(self.calls, allow_truncated)
        if self.cut is not None:
            masked = [c for c in calls if c.agent in agents and not c.nested and c.is_masked]
            if masked:
                warnings.warn(
                    f"The result at {masked[0].place} has {MASK} in place of a secret. A live tool"
                    f" that is given {MASK} is not run. Cut earlier, or put the value back with"
                    " restore=.",
                    stacklevel=2,
                )
        half_done = [call for call in self._half_done() if call.agent in agents]
        is_cut = self.cut is not None
        script = Script(calls, agents, self._header.pending, half_done, is_cut, ordered)
        return Player(script, ignore, safe, match_prompt, live_model)

    def messages(
        self, shape: Literal["openai", "anthropic"] = "openai", *, allow_truncated: bool = False
    ) -> list[dict[str, Any]]:
        """The main agent's conversation up to the cut, for Chat Completions or Messages.

        Anthropic's API takes `system_prompt` apart from the messages.
        """
        parts = [(self._header.inherited, calls_in(self._header.inherited))]
        parts.append((self._lines, list(self.calls)))
        entries = [
            message
            for lines, calls in parts
            for message in messages.read(lines, _playable(calls, allow_truncated))
        ]
        return messages.write(entries, self.system_prompt, shape)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write an episodic log that only its owner can read. It may replace only a replay."""
        target = local_path(path)
        saved.write(target, self._lines, self._header, self._sources())
        return target

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Replay":
        """Read a file that `save` wrote."""
        return cls(*saved.read(local_path(path)))

    def _half_done(self) -> Iterator[Call]:
        """The calls that the cut falls inside, where running them would repeat a finished call."""
        triggers = {call.line.get("step_index") for call in self._unfinished} - {None}
        began = {call.agent: call.step for call in reversed(self.calls)}
        began = {agent: began.get(agent, 0) for agent in self._header.delegated}
        for outer in self._unfinished:
            for inner in self.calls:
                is_own = inner.agent == outer.agent and inner.line.get("trigger_step") in triggers
                is_delegated = outer.agent == MAIN and began.get(inner.agent, 0) > outer.step
                if inner.tool and inner.step > outer.step and (is_own or is_delegated):
                    gap = f"the cut is inside it, so its call to {inner.tool} would run again"
                    yield replace(outer, gap=f"{gap}. To allow that, cut with step={outer.step}")
                    break

    def _main(self) -> list[Line]:
        return [line for line in self._lines if "parent_run_id" not in line]

    def __repr__(self) -> str:
        # Imported here, so that playing a saved replay needs no dataframe library.
        from episodic_analysis.replay.summary import summary

        return repr(summary(self.run_id, self.calls, self._header, self._main()))

    def _repr_html_(self) -> str:
        from episodic_analysis.replay.summary import as_html, summary

        return as_html(summary(self.run_id, self.calls, self._header, self._main()))


def _playable(calls: Iterable[Call], allow_truncated: bool) -> list[Call]:
    return [replace(c, gap=None) if allow_truncated and c.partial else c for c in calls]
