"""Open the log files that are not JSON text, for a format's `unpack`.

Any fault in the file is raised as an OSError, which becomes an `unreadable` problem.
"""

import sqlite3
import sys
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from episodic_analysis.readers import lines

if sys.version_info >= (3, 14):
    import zipfile

    from compression import zstd
else:
    from backports import zstd
    from backports.zstd import zipfile

ZIP_START = b"PK\x03\x04"
SQLITE_START = b"SQLite format 3\0"
_WAL_MODE = b"\x02\x02"  # bytes 18 and 19 of the header
_DATABASE_FAULTS = {
    "SQLITE_BUSY": "another program has locked the database. Try again when it has finished",
    "SQLITE_CORRUPT": "the database is cut off or damaged. Copy it again, with its -wal file",
}


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a zip file, whose members may be compressed with Zstandard."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zstd.ZstdError, zlib.error, EOFError) as error:
        advice = "Copy it again, or wait until it is written"
        raise OSError(f"the zip file is cut off or damaged. {advice}") from error
    except (RuntimeError, ValueError) as error:  # a password, or an unknown compression method
        raise OSError(str(error)) from None


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Read a member, stopping just past the limit for a record, so that it is refused as one."""
    data = bytearray()
    with archive.open(name) as member:
        # zipfile unpacks all that it reads at once, so only small reads keep memory bounded.
        while len(data) <= lines.MAX_LINE_BYTES and (part := member.read(2**12)):
            data += part
    return bytes(data)


@contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open SQLite read-only. All queries see one state, even while another program writes."""
    with path.open("rb") as file:
        in_wal_mode = file.read(20)[18:] == _WAL_MODE
    # Without its -wal file the database is not in use, and SQLite would create that file.
    is_idle = in_wal_mode and not write_ahead_log(path)[0].exists()
    address = f"{path.absolute().as_uri()}?{'immutable=1' if is_idle else 'mode=ro'}"
    try:
        with closing(sqlite3.connect(address, uri=True, isolation_level=None)) as database:
            database.execute("BEGIN")
            yield database
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", "")
        raise OSError(_DATABASE_FAULTS.get(code, str(error))) from None


def write_ahead_log(path: Path) -> list[Path]:
    """The `companions` of a SQLite file: its newest rows are in the -wal file."""
    return [Path(f"{path.resolve()}-wal")]
