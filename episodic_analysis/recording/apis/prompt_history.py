"""Storing only what is new in each prompt, so that detail grows with the conversation.

A prompt's lists keep only their new items, and its other long values are left out when they repeat.
`repeats` says where the rest is. For such a value, that is the step of an earlier prompt. For a
list, it is segments in order: `[step, start, end]` for a slice of an earlier prompt's list, and a
number for that many new items.
"""

import operator
from collections import defaultdict
from itertools import takewhile
from typing import Any

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

from episodic_analysis.recording.apis.api import Json
from episodic_analysis.text.masking import mask_value

_LONG = 200
_LATEST = 8
_WHOLE = -1  # the position of a value that is not a list
_CACHED_BYTES, _ENTRY_BYTES = 8_000_000, 200
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode
_decode, _encode = msgspec.json.decode, msgspec.json.encode


class Prompt:
    """A JSON object, split into fields and items without decoding them."""

    def __init__(self, encoded: bytes) -> None:
        self.fields = _decode_fields(encoded)
        self.items: dict[str, list[Raw]] = {}
        self.hashes: dict[str, list[int]] = {}
        for name, value in self.fields.items():
            first = memoryview(value)[0]
            if first == ord("[") and (len(value) > _LONG or memoryview(value)[1] == ord("{")):
                self.items[name] = _decode_items(value)
                self.hashes[name] = list(map(xxh3_64_intdigest, self.items[name]))
            elif len(value) > _LONG:
                self.hashes[name] = [xxh3_64_intdigest(value)]

    def get(self, name: str) -> Any:
        return _decode(self.fields[name]) if name in self.fields else None

    def tools(self) -> Any:
        return self.get("tools") or self.get("functions")


class History:
    """Where each item of a run's prompts is stored."""

    def __init__(self) -> None:
        self._places: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)  # by field and hash
        # The steps and hashes of each field's latest lists. Most prompts extend one of them.
        self._latest: dict[str, list[tuple[int, list[int]]]] = defaultdict(list)

    def unseen(self, prompt: Prompt, name: str) -> list[int]:
        """The positions of a list's new items."""
        places = self._places[name]
        return [i for i, hashed in enumerate(prompt.hashes.get(name, ())) if hashed not in places]

    def shorten(self, prompt: Prompt) -> tuple[Raw, Json]:
        """Return what is new, masked and encoded, and `repeats`."""
        new: Json = {}
        repeats: Json = {}
        for name, value in prompt.fields.items():
            places, hashes = self._places[name], prompt.hashes.get(name)
            if hashes is not None and name in prompt.items:
                step, shared = self._shared_start(name, hashes)
                found = list(map(places.get, hashes[shared:]))
                items = zip(prompt.items[name][shared:], found, strict=True)
                new[name] = [masked(name, item) for item, place in items if place is None]
                if len(new[name]) < len(hashes):
                    start = [[step, 0, shared]] if shared else []
                    repeats[name] = start + _segments(found)
            elif hashes and (place := places.get(hashes[0])) and place[1] == _WHOLE:
                repeats[name] = place[0]
            else:
                new[name] = masked(name, value)
        return Raw(_encode(new)), repeats

    def remember(self, prompt: Prompt, step: int) -> None:
        for name, hashes in prompt.hashes.items():
            places = self._places[name]
            if name not in prompt.items:
                places.setdefault(hashes[0], (step, _WHOLE))
                continue
            for position in range(self._shared_start(name, hashes)[1], len(hashes)):
                places[hashes[position]] = step, position
            self._latest[name] = [(step, hashes), *self._latest[name][: _LATEST - 1]]

    def _shared_start(self, name: str, hashes: list[int]) -> tuple[int, int]:
        """The step of the recent list that shares the longest start, and that start's length."""
        best = 0, 0
        for step, earlier in self._latest[name]:
            if hashes[: len(earlier)] == earlier and len(earlier) > best[1]:
                return step, len(earlier)
            shared = sum(takewhile(bool, map(operator.eq, hashes, earlier)))
            if shared > best[1]:
                best = step, shared
        return best


def whole_prompt(new: Json, repeats: Json, earlier: dict[int, Json]) -> Json | None:
    """The reverse of `shorten`, given the whole prompts of earlier steps. None if one is missing.

    >>> whole_prompt({"input": ["c"]}, {"input": [[2, 0, 2], 1]}, {2: {"input": ["a", "b"]}})
    {'input': ['a', 'b', 'c']}
    """
    whole = dict(new)
    try:
        for name, where in repeats.items():
            if isinstance(where, int):
                whole[name] = earlier[where][name]
                continue
            whole[name], used = [], 0
            for segment in where:
                if isinstance(segment, int):
                    whole[name] += new[name][used : used + segment]
                    used += segment
                else:
                    step, start, end = segment
                    whole[name] += earlier[step][name][start:end]
    except (KeyError, TypeError, ValueError):
        return None
    return whole


def _segments(places: list[tuple[int, int] | None]) -> list[Any]:
    segments: list[Any] = []
    last: Any = None
    for place in places:
        if place is None and isinstance(last, int):
            last = segments[-1] = last + 1
        elif place and isinstance(last, list) and last[0] == place[0] and last[2] == place[1]:
            last[2] += 1
        else:
            last = 1 if place is None else [place[0], place[1], place[1] + 1]
            segments.append(last)
    return segments


class _MaskedValues:
    """A cache: each run of an agent sends the same instructions and tools, a chat its history."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], Raw] = {}
        self._size = 0

    def __call__(self, name: str, value: Raw) -> Raw:
        key = name, xxh3_128_intdigest(value)
        found = self._known.get(key)
        if found is None:
            (plain,) = mask_value({name: _decode(value)}).values()
            if self._size > _CACHED_BYTES:
                self._known, self._size = {}, 0
            found = self._known[key] = Raw(_encode(plain))
            self._size += len(found) + _ENTRY_BYTES
        return found


masked = _MaskedValues()
