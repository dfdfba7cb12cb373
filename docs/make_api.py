"""Write api.md and the JSON Schema from the docstrings, the event's fields and columns.toml."""

import inspect
import json
import re
import tomllib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

import episodic_analysis as ea
from episodic_analysis.recording.episode import Episode
from episodic_analysis.replay.player import Player
from episodic_analysis.run.transcript.transcript import Transcript
from episodic_analysis.schema import FIELDS, json_schema
from episodic_analysis.study import Split
from episodic_analysis.tables.columns import COLUMNS

DOCS = Path(__file__).parent
# Classes that only a method returns, by the public class that they follow on the page.
RETURNED = {ea.Run: Transcript, ea.Study: Split, ea.Recorder: Episode, ea.Replay: Player}
# Users get these from a function, so their constructors are not shown.
NOT_CONSTRUCTED = {ea.Log, ea.Run, ea.Replay, *RETURNED.values()}
# Methods that are there for the package's other modules.
INTERNAL = {"Episode.complete", "Episode.fail", "Episode.take_inner_runs"}
INTERNAL |= {"Format.paths", "Format.event_names", "Run.rows", "Run.about"}

OPENING = """\
# API reference

<!-- `make api` writes this page. Edit the docstrings or docs/columns.toml. -->

[Functions](#functions), [classes](#classes), [tables](#tables) and [columns](#columns). The
examples assume `import episodic_analysis as ea`. Each analysis returns a [`Report`](#report)."""


def page() -> str:
    public = [getattr(ea, name) for name in ea.__all__]
    parts = [OPENING, "## Functions"]
    for function in filter(inspect.isfunction, public):
        name = function.__name__
        parts += [f"### {name}", f"`ea.{name}{signature(function)}`", docstring(function)]
    parts.append("## Classes")
    for cls in filter(inspect.isclass, public):
        parts += describe_class(cls)
        if cls in RETURNED:
            parts += describe_class(RETURNED[cls])
    parts += ["## Tables", "[The tables](tables.md) gives their rules. `runs` also has the labels."]
    for table, columns in COLUMNS.items():
        parts += [f"### {table}", ", ".join(f"`{name}`" for name in columns)]
    parts += ["## Columns", "\n".join(column_rows())]
    return "\n\n".join(parts) + "\n"


def describe_class(cls: type) -> Iterator[str]:
    yield f"### {cls.__name__}"
    if cls not in NOT_CONSTRUCTED and not issubclass(cls, Exception):
        yield f"`ea.{cls.__name__}{signature(cls)}`"
    yield docstring(cls)
    own_classes = [base for base in cls.__mro__ if base.__module__.startswith(ea.__name__)]
    for name in dict.fromkeys(name for base in own_classes for name in vars(base)):
        member, full_name = getattr(cls, name), f"{cls.__name__}.{name}"
        if name.startswith("_") or full_name in INTERNAL or not member.__doc__:
            continue
        if isinstance(member, property | cached_property):
            yield f"**`{full_name}`**: {docstring(member)}"
        elif inspect.isroutine(member):
            yield f"**`{full_name}{signature(member)}`**: {docstring(member)}"


def signature(function: Any) -> str:
    """The parameters with their defaults, and without annotations."""
    shown = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
    ]
    return re.sub("=(<[^>]*>|Ellipsis)", "=...", str(inspect.Signature(shown)))


def docstring(member: Any) -> str:
    text, prompt, example = inspect.cleandoc(member.__doc__).partition(">>>")
    if not example:
        return text
    example = example.replace("<BLANKLINE>", "").replace('getfixture("tmp_path")', '"history"')
    return f"{text}```pycon\n{prompt}{example}\n```"


def column_rows() -> Iterator[str]:
    meanings = {name: field.about for name, field in FIELDS.items()}
    meanings |= tomllib.loads((DOCS / "columns.toml").read_text(encoding="utf-8"))
    types = {name: kind for columns in COLUMNS.values() for name, kind in columns.items()}
    if missing := types.keys() - meanings.keys():
        raise ValueError(f"Describe these columns in docs/columns.toml: {sorted(missing)}")
    yield "| Column | Type | Meaning |\n|---|---|---|"
    for name in sorted(types):
        yield f"| `{name}` | {type_name(types[name])} | {meanings[name]} |"


def type_name(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    name = re.match("[a-z]+", str(kind).removeprefix("large_"))[0]
    return "float" if name == "double" else name


if __name__ == "__main__":
    (DOCS / "api.md").write_text(page(), encoding="utf-8")
    schema = json.dumps(json_schema(), indent=2, ensure_ascii=False)
    (DOCS / "episodic.schema.json").write_text(f"{schema}\n", encoding="utf-8")
