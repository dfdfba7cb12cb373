"""A signature is kept unencrypted, yet an error may quote the prompt. Cut it at the quote."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.archive.storage.batches import Batch, replaced, runs_of

Texts = Callable[[pa.Table], list[dict[str, Any]]]
_CUT = "<prompt>"
_ECHO, _SHORTEST_PROMPT = 20, 8  # characters
# A signature has masked the words that hold digits or are paths, so those are passed over.
_WORD = re.compile(r"(?<![\w<./\\@-])[^\W\d]++(?:['-][^\W\d]++)*+(?![\w>/\\@]|[.-]\w)")


def without_echoes(batch: Batch, texts: Texts) -> Batch:
    events = batch["events"]
    rows = np.flatnonzero(events["signature"].is_valid())
    faults = events.select(["run_id", "signature"]).take(rows).to_pylist()
    # Once an error has happened, later prompts quote it in turn: only the first time tells.
    first: dict[tuple[str, str], int] = {}
    for row, fault in zip(rows.tolist(), faults, strict=True):
        if len(fault["signature"]) >= _SHORTEST_PROMPT:
            first.setdefault((fault["run_id"], fault["signature"]), row)
    cuts: dict[str, dict[str, str]] = {}
    said = _prompts(events, [*first.values()], texts)
    for (run, signature), prompts in zip(first, said, strict=True):
        if (cut := _cut(signature, prompts)) != signature:
            cuts.setdefault(run, {})[signature] = cut
    return Batch(batch | {kind: _applied(batch[kind], cuts) for kind in ("events", "errors")})


def _prompts(events: pa.Table, rows: list[int], texts: Texts) -> Iterator[list[str]]:
    """For each row: what people have said in its run so far, the latest request, and its own."""
    runs = runs_of(events)
    said = np.flatnonzero(pc.is_in(events["event"], pa.array(["user_message", "run_start"])))
    request = runs.latest(pc.equal(events["event"], "llm_call").to_numpy())
    spans = np.searchsorted(said, np.array([runs.starts[runs.ids[rows]], rows])).T
    sources = [[*said[a:b], request[row], row] for row, (a, b) in zip(rows, spans, strict=True)]
    wanted = sorted({int(row) for each in sources for row in each} - {-1})
    found = texts(events.take(wanted)) if wanted else []
    words = {
        row: [" ".join(_WORD.findall(part)).casefold() for part in _strings(text.get("prompt"))]
        for row, text in zip(wanted, found, strict=True)
    }
    return ([prompt for row in each for prompt in words.get(row, ())] for each in sources)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict):  # a chat message's role and type are not what it says
        yield from _strings([v for name, v in value.items() if name not in ("role", "type")])


def _cut(signature: str, prompts: list[str]) -> str:
    words = list(_WORD.finditer(signature))
    for i, word in enumerate(words):
        rest = " ".join(later[0] for later in words[i:]).casefold()
        if any(
            rest[:_ECHO] in prompt if min(len(rest), len(prompt)) >= _ECHO
            else len(prompt) >= _SHORTEST_PROMPT and rest.startswith(prompt)
            for prompt in prompts
        ):  # fmt: skip
            return signature[: word.start()] + _CUT
    return signature


def _applied(table: pa.Table, cuts: dict[str, dict[str, str]]) -> pa.Table:
    if not cuts:
        return table
    signatures = table["signature"].to_pylist()
    for row, run in enumerate(table["run_id"].to_pylist()):
        for whole, cut in cuts.get(run, {}).items():
            # `errors` puts the type and the HTTP status in front.
            if signatures[row] and signatures[row].endswith(whole):
                signatures[row] = signatures[row].removesuffix(whole) + cut
    return replaced(table, signature=pa.array(signatures, pa.string()))
