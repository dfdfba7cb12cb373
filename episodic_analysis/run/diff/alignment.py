"""Pair each step of one run with its counterpart in another run."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

from rapidfuzz.distance import LCSseq

from episodic_analysis.run.diff.outline import Step

Pair = tuple[Step | None, Step | None]


def paired(ours: list[Step], theirs: list[Step]) -> list[Pair]:
    """List every step of both outlines once, aligned agent by agent, in time order."""
    ours, theirs = _in_one_order(ours, theirs)
    pairs = list(_aligned(ours, theirs, exact=True))
    shared = sorted((b.step, a.step) for a, b in pairs if a and b)
    their_steps, our_steps = [b for b, _ in shared], [0, *accumulate((a for _, a in shared), max)]
    places: list[tuple[int, int]] = []
    reached: dict[int, tuple[int, int]] = {}
    for a, b in pairs:
        step = a or b
        assert step
        # A step that only the other run has goes after the last one that the runs shared.
        place = (a.step, 0) if a else (our_steps[bisect_left(their_steps, step.step)], step.step)
        reached[step.agent] = max(place, reached.get(step.agent, place))
        places.append(reached[step.agent])
    return [pairs[i] for i in sorted(range(len(pairs)), key=places.__getitem__)]


def align(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Return the positions, on both sides, of a longest common subsequence.

    >>> align("abcd", "axbd")
    [(0, 0), (1, 2), (3, 3)]
    """
    # RapidFuzz compares hashes, which could collide. Small integers can't.
    codes = {item: code for code, item in enumerate(dict.fromkeys([*old, *new]))}
    edits = LCSseq.editops([codes[item] for item in old], [codes[item] for item in new])
    blocks = edits.as_matching_blocks()
    return [(block.a + i, block.b + i) for block in blocks for i in range(block.size)]


def _aligned(ours: list[Step], theirs: list[Step], exact: bool) -> Iterator[Pair]:
    """Match equal steps. Between those, match steps that differ only in their arguments."""
    keys = ([(s.agent, s.event, s.name, exact and s.given) for s in x] for x in (ours, theirs))
    i = j = 0
    for x, y in [*align(*keys), (len(ours), len(theirs))]:
        if exact and i < x and j < y:
            yield from _aligned(ours[i:x], theirs[j:y], exact=False)
        else:
            yield from ((step, None) for step in ours[i:x])
            yield from ((None, step) for step in theirs[j:y])
        if x < len(ours):
            yield ours[x], theirs[y]
        i, j = x + 1, y + 1


def _in_one_order(*outlines: list[Step]) -> Iterator[list[Step]]:
    """Give turns that make the same calls the same order, as order within a turn means nothing."""
    orders: dict[tuple[Any, ...], list[int]] = {}
    for outline in outlines:
        steps: list[Step] = []
        for (*_, turn, event), group in groupby(
            outline, lambda s: (s.agent, s.phase, s.turn, s.event)
        ):
            calls = list(group)
            if len(calls) > 1 and turn is not None and event == "tool_call":
                keys = [(call.name or "", call.given or "") for call in calls]
                ranked = sorted(range(len(calls)), key=keys.__getitem__)
                places = orders.setdefault(tuple(sorted(keys)), ranked)
                calls = [calls[i] for _, i in sorted(zip(places, ranked, strict=True))]
            steps += calls
        yield steps
