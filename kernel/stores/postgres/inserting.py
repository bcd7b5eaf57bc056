"""Storing forks and imports of any size, all or none.

One transaction writes the sessions under provisional names, and its last message renames them and commits.
Until then it holds no lock that anyone else could want, so a node that freezes on the way blocks no other.
"""

import secrets
from collections.abc import AsyncIterator

import orjson

from ...core.errors import StoreError
from ..base import Append
from .lane import SLOWEST_BYTES_PER_SECOND
from .link import Database, Link, Unreachable, Violation
from .reads import POSITIONS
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


async def insert(database: Database, first: list[Append], rest: AsyncIterator[Append]) -> str | None:
    link, prefix = Link(database, barrier=True), f"\n{secrets.token_hex(8)}0"
    try:
        await link.query(lambda _: b"BEGIN", SILENCE_SECONDS)
        commit, staged = Commit(NOBODY), None
        while part := first.pop(0) if first else await anext(rest, None):
            name = prefix + part.head.name
            was = (staged.epoch, staged.seq) if staged and staged.name == name else (0, 0)
            if was != (0, 0) or len(commit.data) > PART_BYTES or len(commit.names) > PART_SESSIONS:
                await _send(link, commit)
                commit = Commit(NOBODY)
            staged = part.head._replace(name=name, epoch=part.head.epoch or 1)
            commit.add(Append(*was, staged, part.rows, part.values, part.asks), None)
        await _send(link, commit)
        finish = _FINISH.format(prefix=prefix, past=prefix[:-1] + "1", length=len(prefix))
        try:
            await link.query(lambda _: finish.encode(), COMMIT_SECONDS)
        except Violation as taken:
            return str(taken)
        except Unreachable:
            if staged is None or not await _landed(link, staged.name.removeprefix(prefix), staged.uid):
                raise
        return None
    except Unreachable as error:
        raise StoreError(f"cannot reach the store {database.name}: {error}") from None
    finally:
        link.close()


async def _send(link: Link, commit: Commit) -> None:
    call = commit.statement, orjson.dumps(commit.request), bytes(commit.data)
    (result,) = await link.execute([call], SILENCE_SECONDS + len(commit.data) / SLOWEST_BYTES_PER_SECOND)
    if len(orjson.loads(result.get_value(0, 0))[1]) != len(commit.names):
        raise StoreError("the sessions to be stored repeat a name")


async def _landed(link: Link, name: str, uid: str) -> bool:
    (found,) = await link.execute([(POSITIONS, orjson.dumps([{"names": [name]}]), b"")], SILENCE_SECONDS)
    return bool(found.ntuples and orjson.loads(found.get_value(0, 0))[2] == uid)
