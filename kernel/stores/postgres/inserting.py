"""Storing forks and imports of any size, all or none.

One transaction writes the sessions under provisional names, and its last message renames them and commits.
Until then it holds no lock that anyone else could want, so a node that freezes on the way blocks no other.
"""

import secrets
from collections.abc import AsyncIterator

import orjson

from ..base import Append, Head
from .lane import SLOWEST_BYTES_PER_SECOND
from .link import Link, Violation
from .writes import NOBODY, Commit

PART_BYTES = 1024 * 1024
PART_SESSIONS = 500
SILENCE_SECONDS = 60.0
# Renaming takes time in proportion to the number of sessions.
COMMIT_SECONDS = 3600.0

# No real name holds a line break.
_FINISH = """
DO $$ BEGIN
    UPDATE sessions SET name = substr(name, {length} + 1) WHERE name > '{prefix}' AND name < '{past}';
    UPDATE asks SET session = substr(session, {length} + 1) WHERE session > '{prefix}' AND session < '{past}';
EXCEPTION WHEN unique_violation THEN
    RAISE unique_violation USING MESSAGE = (
        SELECT taken.name FROM sessions new,
        LATERAL (SELECT name FROM sessions WHERE name = substr(new.name, {length} + 1) OFFSET 0) taken
        WHERE new.name > '{prefix}' AND new.name < '{past}' LIMIT 1
    );
END $$;
COMMIT
"""


class Insertion:
    def __init__(self, link: Link) -> None:
        self.last: Head | None = None  # Once all that is left is to commit.
        self._link = link
        self._prefix = f"\n{secrets.token_hex(8)}0"
        self._commit = Commit(NOBODY)

    async def run(self, parts: AsyncIterator[Append]) -> str | None:
        await self._link.query(lambda _: b"BEGIN", SILENCE_SECONDS)
        head = staged = None
        async for part in parts:
            continues = head is not None and head.name == part.head.name
            if continues or len(self._commit.data) > PART_BYTES or len(self._commit.names) > PART_SESSIONS:
                await self._send()
            was = (staged.epoch, staged.seq) if staged and continues else (0, 0)
            head = part.head
            staged = head._replace(name=self._prefix + head.name, epoch=head.epoch or 1)
            self._commit.add(Append(*was, staged, part.rows, part.values, part.asks), None)
        await self._send()
        self.last = head
        finish = _FINISH.format(prefix=self._prefix, past=self._prefix[:-1] + "1", length=len(self._prefix))
        try:
            await self._link.query(lambda _: finish.encode(), COMMIT_SECONDS)
        except Violation as taken:
            return str(taken)
        return None

    async def _send(self) -> None:
        commit, self._commit = self._commit, Commit(NOBODY)
        if commit.names:
            call = commit.statement, orjson.dumps(commit.request), bytes(commit.data)
            seconds = SILENCE_SECONDS + len(commit.data) / SLOWEST_BYTES_PER_SECOND
            (result,) = await self._link.execute([call], seconds)
            if len(orjson.loads(result.get_value(0, 0))[1]) != len(commit.names):
                raise Violation("the sessions to be stored repeat a name")
