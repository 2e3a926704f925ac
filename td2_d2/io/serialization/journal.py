"""A prediction run's completed results, in one SQLite file next to its output."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...utils.file_io import StrPath
from .packing import pack_value, unpack_value

_SETUP_SQL = """
    PRAGMA locking_mode = EXCLUSIVE;  -- locks out other runs until this process exits
    PRAGMA page_size = 1024;  -- small pages keep the write-ahead log small
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS entry (
        video TEXT, kind TEXT, number INTEGER, value BLOB, PRIMARY KEY (video, kind, number)
    );
    COMMIT;
"""


def get_journal_path(output: StrPath) -> Path:
    """Return the path of the journal for the file ``output``."""
    return Path(f"{output}.unfinished")


class Journal:
    """One video's values, keyed by type and number. Stored values survive a killed process."""

    def __init__(self, database: sqlite3.Connection, video: str = "") -> None:
        self._database, self._video = database, video

    def select_video(self, video: str) -> "Journal":
        """Return a view of the same database for the entries of ``video``."""
        return Journal(self._database, video)

    def _execute_statement(self, statement: str, *values: Any) -> sqlite3.Cursor:
        return self._database.execute(statement, (self._video, *values))

    def put_entry(self, entry_type: str, value: Any, number: int = 0) -> None:
        """Store a value, replacing any previous one.

        Args:
            entry_type: the category of the entry.
            value: any value that ``pack_value`` accepts.
            number: the index among the entries of this type.
        """
        self._execute_statement(
            "REPLACE INTO entry VALUES (?, ?, ?, ?)", entry_type, number, pack_value(value)
        )

    def get_entry(self, entry_type: str, number: int = 0) -> Any:
        """Return the stored value as decoded by ``unpack_value``, or None.

        Args:
            entry_type: the category of the entry.
            number: the index among the entries of this type.
        """
        query = "SELECT value FROM entry WHERE video = ? AND kind = ? AND number = ?"
        rows = self._execute_statement(query, entry_type, number).fetchall()
        return unpack_value(rows[0][0]) if rows else None

    def list_entry_numbers(self, entry_type: str) -> list[int]:
        """Return the sorted numbers of the entries of one type."""
        query = "SELECT number FROM entry WHERE video = ? AND kind = ? ORDER BY number"
        return [number for (number,) in self._execute_statement(query, entry_type)]

    def clear_entries(self, entry_type: str = "%") -> None:
        """Delete this video's entries whose type matches the SQL LIKE pattern ``entry_type``."""
        self._execute_statement("DELETE FROM entry WHERE video = ? AND kind LIKE ?", entry_type)

    def clear_all_videos(self) -> None:
        self._database.execute("DELETE FROM entry")


@contextmanager
def open_journal(output: StrPath) -> Iterator[Journal]:
    """Open and lock the journal for ``output``. It is deleted on exit if it is empty."""
    path = get_journal_path(output)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as database:
            database.executescript(_SETUP_SQL)
            try:
                yield Journal(database)
            finally:
                if not database.execute("SELECT 1 FROM entry LIMIT 1").fetchall():
                    database.close()
                    path.unlink()
    except sqlite3.OperationalError as error:
        if "locked" in str(error):
            raise InputError(
                f"{output}: another run is writing this output; wait, or choose another output"
            ) from None
        raise OSError(errno.EIO, str(error), str(path)) from None
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: corrupt journal ({error}); remove it to restart") from None
