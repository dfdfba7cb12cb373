"""Read a notebook, and point it at the user's logs."""

import ast
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from episodic_analysis.exceptions import EpisodicError

Notebook = dict[str, Any]


def parameters(logs: str | list[str] | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the command's options into the variables of a notebook's parameters cell.

    >>> parameters("logs", {"last": "7d", "tz": "Asia/Tokyo"})
    {'LOGS': 'logs', 'LAST': '7d', 'OPTIONS': {'tz': 'Asia/Tokyo'}}
    """
    rest = dict(settings)
    values = {"LOGS": logs, "LAST": rest.pop("last", None), "OUTCOMES": rest.pop("outcomes", None)}
    return {name: value for name, value in (values | {"OPTIONS": rest}).items() if value}


def read_notebook(path: Path) -> Notebook:
    """Read its JSON, with each cell's source as one string. Importing nbformat takes seconds."""
    try:
        notebook: Notebook = json.loads(path.read_text(encoding="utf-8-sig"))
        for cell in notebook["cells"]:
            cell.update(source="".join(cell["source"]), cell_type=str(cell["cell_type"]))
            tags(cell)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise EpisodicError(f"{path} is not a Jupyter notebook of format 4.") from None
    return notebook


def reads(notebook: Notebook, name: str) -> bool:
    """Whether the notebook's code uses this variable, other than to assign to it."""
    use = rf"(?m)(?!^{name} *=[^=])\b{name}\b"
    return any(re.search(use, cell["source"]) for cell in code_cells(notebook))


def code_cells(notebook: Notebook) -> list[dict[str, Any]]:
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def set_parameters(notebook: Notebook, values: Mapping[str, Any]) -> None:
    """Write each value where the cell tagged `parameters` assigns its name, else at its end."""
    cell = next((c for c in code_cells(notebook) if "parameters" in tags(c)), None)
    if cell is None:
        raise EpisodicError(
            f"To be given {', '.join(values)}, the notebook needs a cell tagged `parameters` "
            "that sets their defaults, as in LOGS = None."
        )
    for name, value in values.items():
        cell["source"] = _assigned(cell["source"], name, value)


def tags(cell: dict[str, Any]) -> list[str]:
    return list(cell.get("metadata", {}).get("tags", ()))


def _assigned(source: str, name: str, value: Any) -> str:
    """
    >>> print(_assigned("A = [\\n  1]  # kept\\nB = 2", "A", "it's"))
    A = "it's"  # kept
    B = 2
    """
    try:
        statements = ast.parse(source).body
    except SyntaxError:  # IPython's own syntax
        statements = []
    for statement in reversed(statements):
        match statement:
            case ast.Assign(targets=[ast.Name(id=found)], value=old) if found == name:
                lines = source.encode().splitlines(keepends=True)  # columns are counted in bytes
                start = b"".join(lines[: old.lineno - 1]) + lines[old.lineno - 1][: old.col_offset]
                rest = b"".join(lines[(old.end_lineno or 1) - 1 :])[old.end_col_offset :]
                return f"{start.decode()}{value!r}{rest.decode()}"
    return f"{source}\n{name} = {value!r}"
