"""Matching two sequences, in time that grows with their length and not with its square.

`difflib` takes quadratic time on sequences that repeat themselves, as an agent's calls do.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence

Pairs = list[tuple[int, int]]
_EXACT_EDITS, _ROUGH_EDITS = 400, 16


def align(old: Sequence[Hashable], new: Sequence[Hashable]) -> Pairs:
    """Return the positions of equal items, rising on both sides.

    They are as many as can be, unless that takes over 400 edits among items that both sides have.

    >>> align("abcd", "axbd")
    [(0, 0), (1, 2), (3, 3)]
    """
    codes = {item: code for code, item in enumerate(set(old) & set(new))}
    left, right = ([i for i, item in enumerate(side) if item in codes] for side in (old, new))
    a, b = [codes[old[i]] for i in left], [codes[new[j]] for j in right]
    pairs, *reached = _furthest(a, b, (0, 0), (len(a), len(b)), _EXACT_EDITS)
    if reached != [len(a), len(b)]:
        pairs, start = [], (0, 0)
        for anchor in [*_anchors(a, b), (len(a), len(b))]:
            pairs += [*_roughly(a, b, start, anchor), anchor]
            start = anchor[0] + 1, anchor[1] + 1
        pairs.pop()
    return [(left[i], right[j]) for i, j in pairs]


def _furthest(
    a: list[int], b: list[int], start: tuple[int, int], end: tuple[int, int], edits: int
) -> tuple[Pairs, int, int]:
    """Myers' search, stopped after `edits`: the best path's pairs, and where it got to."""
    (n, m), best = end, None
    # A path is where its last run of matches begins, that run's length, and the path before it.
    run = _matching(a, b, *start, end)
    paths: dict[int, tuple[int, int, int, object]] = {0: (*start, run, None)}
    for _ in range(edits + 1):
        best = max(paths.values(), key=lambda path: path[0] + path[1] + 2 * path[2])
        if (best[0] + best[2], best[1] + best[2]) == end:
            break
        moves: dict[int, tuple[int, int, object]] = {}
        for diagonal, path in paths.items():
            i, j = path[0] + path[2], path[1] + path[2]
            for to, x, y in ((diagonal + 1, i + 1, j), (diagonal - 1, i, j + 1)):
                if x <= n and y <= m and (to not in moves or x > moves[to][0]):
                    moves[to] = x, y, path
        paths = {to: (x, y, _matching(a, b, x, y, end), p) for to, (x, y, p) in moves.items()}
    assert best
    pairs: Pairs = []
    step: object = best
    while isinstance(step, tuple):
        i, j, run, step = step
        pairs += ((i + k, j + k) for k in reversed(range(run)))
    return pairs[::-1], best[0] + best[2], best[1] + best[2]


def _matching(a: list[int], b: list[int], i: int, j: int, end: tuple[int, int]) -> int:
    """How many items are equal from here on. Long stretches are compared as slices."""
    most, found, size = min(end[0] - i, end[1] - j), 0, 1
    while found < most and a[i + found] == b[j + found]:
        size = min(size, most - found)
        if a[i + found : i + found + size] == b[j + found : j + found + size]:
            found, size = found + size, size * 2
        else:
            size //= 2
    return found


def _roughly(a: list[int], b: list[int], start: tuple[int, int], end: tuple[int, int]) -> Pairs:
    """Match the common end, then search a few edits ahead at a time."""
    (i, j), (n, m) = start, end
    while i < n and j < m and a[n - 1] == b[m - 1]:
        n, m = n - 1, m - 1
    pairs: Pairs = []
    while i < n and j < m:
        found, i, j = _furthest(a, b, (i, j), (n, m), _ROUGH_EDITS)
        pairs += found
    return pairs + list(zip(range(n, end[0]), range(m, end[1]), strict=True))


def _anchors(a: list[int], b: list[int]) -> Pairs:
    """The longest rising chain of items that occur once on each side."""
    in_a, in_b = Counter(a), Counter(b)
    place = {item: j for j, item in enumerate(b) if in_a[item] == in_b[item] == 1}
    ends: list[int] = []
    before: dict[int, int] = {}
    for item in a:
        if item in place:
            length = bisect_left(ends, place[item])
            before[place[item]] = ends[length - 1] if length else -1
            ends[length : length + 1] = [place[item]]
    origin = {place[item]: i for i, item in enumerate(a) if item in place}
    chain, j = [], ends[-1] if ends else -1
    while j >= 0:
        chain.append((origin[j], j))
        j = before[j]
    return chain[::-1]
