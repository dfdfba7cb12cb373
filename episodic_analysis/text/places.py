"""What a tool call works on, and which project a run works in. Neither looks at the disk."""

import re
from functools import lru_cache
from typing import Any

from episodic_analysis.text.masking import mask

_MAX_TARGET = 300
# The arguments that can name a target, best first.
_TARGET_KEYS = (
    *("file_path", "filePath", "notebook_path", "absolute_path", "target_file", "filename"),
    *("file", "path", "url", "uri", "skill"),
)
_URL = re.compile(r"([a-zA-Z][a-zA-Z\d+.-]*://)(?:[^/?#]*@)?([^?#]*)")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)$", re.MULTILINE)
# A worktree kept inside its repository, as in `shop/.claude/worktrees/fix`, or beside it.
_WORKTREE_IN_REPOSITORY = re.compile(r"(?:/\.claude/|/\.git/|/\.|[.-])worktrees/.*")
_CODEX_WORKTREE = re.compile(r"/\.codex/worktrees/[^/]+/([^/]+)")


def target(tool: str, args: Any) -> str | None:
    """Return the file, URL or skill that a call works on, masked. A URL loses its query.

    >>> target("Read", {"file_path": "src/app.py", "limit": 20})
    'src/app.py'
    >>> target("WebFetch", {"url": "https://ann:pw@example.com/docs?key=1#top"})
    'https://example.com/docs'
    """
    name = _patched_file(args) if tool == "apply_patch" else _named_target(args)
    if not name or "\n" in name or name.startswith("data:"):
        return None
    return _masked(name)


@lru_cache(maxsize=4096)  # an agent returns to the same few files
def _masked(name: str) -> str:
    if url := _URL.match(name):
        name = url[1] + url[2]
    return mask(name)[:_MAX_TARGET]


def _named_target(args: Any) -> str | None:
    if isinstance(args, dict):
        for key in _TARGET_KEYS:
            if isinstance(value := args.get(key), str) and value:
                return value
    return None


def _patched_file(args: Any) -> str | None:
    patch = (args.get("input") or args.get("patch")) if isinstance(args, dict) else args
    found = _PATCHED_FILE.search(patch) if isinstance(patch, str) else None
    return found[1].strip() if found else None


def project(cwd: str | None, repository: str | None = None) -> str | None:
    """Return the repository's name if it is given, else the starting folder's.

    A worktree counts as its repository.

    >>> project("/home/ann/shop/.claude/worktrees/fix-login")
    'shop'
    >>> project("/home/ann/checkout", "git@example.com:acme/shop.git")
    'shop'
    """
    if repository:
        path = repository.partition("?")[0].replace("\\", "/").rstrip("/").removesuffix(".git")
        if name := re.split("[/:]", path.rstrip("/"))[-1]:
            return mask(name)
    folder = (cwd or "").replace("\\", "/")
    if worktree := _CODEX_WORKTREE.search(folder):
        return mask(worktree[1])
    folder = _WORKTREE_IN_REPOSITORY.sub("", folder)
    return mask(folder.rstrip("/").rpartition("/")[2]) or None
