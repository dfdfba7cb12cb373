"""How a home-grown log's names map onto the schema's."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any

import msgspec

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.paths import local_path
from episodic_analysis.schema import COMPOUND, EVENTS, FIELDS, TOKENS

LOGGED = {name: spec for name, spec in (FIELDS | COMPOUND).items() if spec.kind != "internal"}
_Name = Annotated[str, msgspec.Meta(pattern=r"[^\s_-]")]
_CUMULATIVE = ("cost_usd", "prompt_tokens", "cached_tokens", *TOKENS)


@lru_cache(maxsize=4096)
def squash(name: str) -> str:
    """A name in lower case, without `_`, `-` and spaces."""
    return name.lower().replace("_", "").replace("-", "").replace(" ", "")


def flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a record with its dotted path, down to four levels."""
    for key, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < 3:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


@dataclass(frozen=True)
class Format:
    """Maps a home-grown log onto the schema. It adds to the built-in names, and wins over them.

    - `fields`: our name to their dotted path, to a list of paths, or to a constant (`"=python"`).
    - `events`: their event name to ours, or to several where one line is several events.
    - `labels`: dotted paths whose values describe the run.
    - `cumulative`: our fields that the log gives as running totals.

    >>> Format(fields={"tool": "event.name"}, events={"tool_use": "tool_call"}).paths("tool")[:3]
    ['event.name', 'payload.event.name', 'tool']
    """

    fields: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    events: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    labels: Sequence[str] = ()
    cumulative: Sequence[str] = ()

    def __post_init__(self) -> None:
        try:
            msgspec.convert([self.fields, self.events], list[dict[str, _Name | list[_Name]]])
            for name in ("labels", "cumulative"):
                names = msgspec.convert(_listed(getattr(self, name)), tuple[str, ...])
                object.__setattr__(self, name, names)
        except (msgspec.ValidationError, TypeError) as error:
            raise EpisodicError(f"A Format holds only names and lists of names: {error}") from None
        for name in self.fields:
            _require(name, list(LOGGED), "field")
        for name in self.cumulative:
            _require(name, _CUMULATIVE, "cumulative field")

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> "Format":
        """Read the same four settings from a TOML file."""
        import tomllib

        file = local_path(path)
        try:
            settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            for name in settings:
                _require(name, ("fields", "events", "labels", "cumulative"), "setting")
            return cls(**settings)
        except (OSError, ValueError, EpisodicError) as error:
            raise EpisodicError(f"Can't use the format in {path}: {error}") from None

    def paths(self, name: str) -> list[str]:
        """Where to look for one of our fields, best first; a constant keeps its `=`."""
        built_in = [name, *LOGGED[name].aliases.split()]
        return [
            path if path.startswith("=") else prefix + squash(path)
            for paths in (_listed(self.fields.get(name, ())), built_in)
            for prefix in ("", "payload.")
            for path in paths
        ]

    def event_names(self) -> dict[str, list[str]]:
        """Our names for each event name that a log may use, squashed."""
        ours = {squash(name): name for name in EVENTS}
        return {key: [name] for key, name in ours.items()} | {
            squash(theirs): [ours.get(squash(name), name) for name in _listed(names)]
            for theirs, names in self.events.items()
        }


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _require(name: str, known: Sequence[str], what: str) -> None:
    if name not in known:
        import difflib

        near = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(known)}."
        raise EpisodicError(f"There is no {what} called {name!r}. {hint}")
