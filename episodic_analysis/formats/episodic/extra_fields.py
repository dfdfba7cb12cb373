"""Keep the values that no field took, as run labels, as `extra`, and as a list of keys."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import NAME, Rows, changes, present, scatter, to_arrow
from episodic_analysis.formats.episodic.flag_states import snake_case
from episodic_analysis.formats.episodic.mapping import squash
from episodic_analysis.readers.values import each_distinct
from episodic_analysis.text.json_text import encode_json
from episodic_analysis.text.masking import is_secret_key, mask

MAX_LABEL = 80
_LITERAL = r"^(true|false|-?(0|[1-9]\d{0,17})(\.\d+)?([eE][+-]?\d\d?)?)$"
_WORD = r"^[\w.:/-]{1,40}$"
_SHORTEST_SECRET = 16
_SPACES_IN_A_LABEL = 3
_PROMPT_KEY = re.compile(
    "(task|query|input|goal|instructions?|message|prompt|question|description|request|text|content)$"
)

Values = tuple[np.ndarray, pa.Array]  # rows, and the value at each


def keep(
    events: Rows,
    left: dict[str, Values],
    logged: dict[str, pa.Array],
    row: np.ndarray,
    label_paths: Sequence[str],
) -> None:
    """Set `labels`, `extra` and `unused` on the events."""
    starts = events.is_in("event", "run_start")
    wanted = {squash(path) for path in label_paths}
    labels: dict[str, Values] = {}
    extra: dict[str, Values] = {}
    for key, column in logged.items():
        name = key.removeprefix("payload.")
        if squash(name) in wanted or squash(key) in wanted:
            column = column.take(row)
            labels[name] = np.flatnonzero(present(column)), column.drop_null()
        elif key in left:
            at, found = left[key]
            on_start = starts[at]
            if on_start.any():
                # A task's wording is a prompt, however short, and prompts stay out of the cache.
                most = 0 if _PROMPT_KEY.search(squash(name)) else _SPACES_IN_A_LABEL
                short = pc.less_equal(pc.count_substring(found, " "), most).to_numpy(False)
                labels[name] = at[on_start & short], found.filter(on_start & short)
            if not on_start.all():
                extra[name] = at[~on_start], found.filter(~on_start)
    events["labels"] = _objects(
        {
            snake_case(name.rpartition(".")[2]): (at, each_distinct(found, _label, NAME))
            for name, (at, found) in labels.items()
            if not is_secret_key(name)
        },
        len(events),
    )
    events["extra"] = _objects(
        {
            name: (at, _literals(found))
            for name, (at, found) in extra.items()
            if not is_secret_key(name)
        },
        len(events),
    )
    # Few lines differ in which keys they have, so name each combination once.
    keys = sorted(sorted(extra, key=lambda name: -len(extra[name][0]))[:62])
    bits = np.zeros(len(events), np.int64)
    for bit, key in enumerate(keys):
        bits[extra[key][0]] |= 1 << bit
    events["unused"] = each_distinct(
        to_arrow(bits, bits != 0),
        lambda held: "\n".join(
            mask(key)[:MAX_LABEL] for i, key in enumerate(keys) if held >> i & 1
        ),
        NAME,
    )


def _label(text: str) -> str | None:
    short = 0 < len(text) <= MAX_LABEL and "\n" not in text and not text.startswith(("{", "["))
    return encode_json(mask(text)) if short else None


def _literals(found: pa.Array) -> pa.Array:
    """Numbers, booleans and single words as JSON; null for anything that could be prose."""
    encoded = pc.if_else(
        pc.less_equal(pc.binary_length(found), 40), found, None
    ).dictionary_encode()
    distinct = encoded.dictionary
    is_word = pc.match_substring_regex(distinct, _WORD).to_numpy(zero_copy_only=False)
    suspects = np.flatnonzero(is_word & (pc.binary_length(distinct).to_numpy() >= _SHORTEST_SECRET))
    is_word[suspects] = [mask(word) == word for word in distinct.take(suspects).to_pylist()]
    words = pc.if_else(is_word, pc.binary_join_element_wise('"', distinct, '"', ""), None)
    is_literal = pc.match_substring_regex(distinct, _LITERAL)
    return pc.if_else(is_literal, distinct, words).take(encoded.indices)


def _objects(members: dict[str, Values], size: int) -> pa.Array:
    """Build one JSON object a row, from values that are JSON already."""
    if not members:
        return pa.nulls(size, pa.string())
    pairs = pa.concat_arrays([
        pc.binary_join_element_wise(encode_json(mask(name)), found.cast(pa.string()), ":")
        for name, (_, found) in members.items()
    ])  # fmt: skip
    rows = np.concatenate([at for at, _ in members.values()])[present(pairs)]
    order = np.argsort(rows, kind="stable")
    starts = np.flatnonzero(changes(rows[order]))
    lists = pa.ListArray.from_arrays(np.r_[starts, len(rows)], pairs.drop_null().take(order))
    objects = pc.binary_join_element_wise("{", pc.binary_join(lists, ","), "}", "")
    return scatter(objects, rows[order][starts], size)
