"""Read the session tables of `opencode.db`. Its other tables hold credentials."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from episodic_analysis.readers.containers import SQLITE_START, open_database

_SESSIONS = "SELECT id, parent_id, directory, title, version, time_created FROM {}"
_MESSAGES = """SELECT id, time_created, CAST(data AS BLOB) FROM message
    WHERE session_id = ? ORDER BY time_created, id"""
_PARTS = "SELECT CAST(data AS BLOB) FROM part WHERE message_id = ? ORDER BY id"
_MESSAGES_V2 = """SELECT type, CAST(data AS BLOB) FROM session_message
    WHERE session_id = ? AND time_created > ? ORDER BY seq"""
_VERSION_1, _VERSION_2 = {"session", "message", "part"}, {"session_v2", "session_message"}


def is_store(path: Path, start: bytes) -> bool:
    """Know the store by its name even if it is damaged, and a renamed copy by its tables."""
    if not start.startswith(SQLITE_START):
        return False
    if "opencode" in path.name.lower():
        return True
    try:
        with open_database(path) as database:
            tables = _tables(database)
    except OSError:
        return False
    return tables >= _VERSION_1 or tables >= _VERSION_2


def records(path: Path) -> Iterator[bytes]:
    """Yield each session and then each of its messages, in the shapes of an export."""
    with open_database(path) as database:
        database.text_factory = lambda data: data.decode(errors="replace")
        tables = _tables(database)
        has_v1, has_v2 = tables >= _VERSION_1, tables >= _VERSION_2
        if not (has_v1 or has_v2):
            raise OSError("the database has no OpenCode session tables")
        sessions: dict[str, Any] = {}
        for table in sorted(tables & {"session", "session_v2"}):
            sessions |= {row[0]: row for row in database.execute(_SESSIONS.format(table))}
        for session, parent, directory, title, version, created in sessions.values():
            info = {"id": session, "parentID": parent, "directory": directory, "title": title}
            info |= {"version": version, "time": {"created": created}}
            yield msgspec.json.encode({"info": info, "messages": []})
            latest = 0
            for message, latest, data in database.execute(_MESSAGES, [session]) if has_v1 else ():  # noqa: B007
                parts = b",".join([part for (part,) in database.execute(_PARTS, [message]) if part])
                yield b'{"info":%b,"parts":[%b]}' % (data or b"null", parts)
            # An upgrade copies the old messages, but leaves out some of their usage.
            for kind, data in database.execute(_MESSAGES_V2, [session, latest]) if has_v2 else ():
                yield b'{"type":%b,%b' % (msgspec.json.encode(kind), (data or b"")[1:])


def _tables(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
