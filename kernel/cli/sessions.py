"""`turn-kernel sessions`"""

import shutil
import sys
from argparse import Namespace
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from tempfile import SpooledTemporaryFile

from attrs import asdict

from ..core.errors import InvalidInput, SessionBusy, StoreError, UnknownSession, UnknownTurn
from ..core.records import SessionInfo, SessionStatus
from ..core.values import check_count, check_name
from ..runtime.inspection import offline_kernel, open_archive
from ..runtime.interface import Kernel
from ..runtime.reading.copies import import_sessions
from ..stores.sqlite.store import SqliteStore
from .terminal import one_line, print_json
from .tokens import client_token

PAGE = 1000
SPOOL_BYTES = 8 * 1024 * 1024


async def run(args: Namespace) -> None:
    actions = {"list": _list, "fork": _fork, "export": _export, "delete": _delete, "import": _import}
    await actions[args.action](args)


@asynccontextmanager
async def open_target(args: Namespace, *, write: bool) -> AsyncIterator[Kernel]:
    if args.url:
        from ..net.client import connect

        async with connect(args.url, token=client_token(args.url, args.store)) as remote:
            yield remote
    else:
        async with open_archive(args.store, write=write) as archive:
            yield offline_kernel(archive.store)


async def every_session(
    k: Kernel, limit: int = sys.maxsize, status: SessionStatus | None = None
) -> list[SessionInfo]:
    found: list[SessionInfo] = []
    while len(found) < limit:
        page = await k.sessions(
            after=found[-1].cursor if found else None, limit=min(PAGE, limit - len(found)), status=status
        )
        if not page:
            break
        found += page
    # A session that takes a turn meanwhile moves to the front, behind the pages. Look there again.
    if len(found) > PAGE and limit == sys.maxsize:
        seen = {info.name for info in found}
        moved: list[SessionInfo] = []
        while not moved or moved[-1].active_at >= found[0].active_at:
            if not (
                page := await k.sessions(after=moved[-1].cursor if moved else None, limit=PAGE, status=status)
            ):
                break
            moved += page
        found = [info for info in moved if info.name not in seen] + found
    return found


async def _list(args: Namespace) -> None:
    limit = sys.maxsize if args.limit is None else check_count(args.limit, "--limit")
    async with open_target(args, write=False) as k:
        found = await every_session(k, limit, args.status)
    if args.json:
        return print_json([asdict(info, recurse=False) for info in found])
    print_table(
        ("NAME", "STATUS", "ACTIVE", "TITLE"),
        [
            (info.name, info.status, local_time(info.active_at), one_line(info.title or "", 60))
            for info in found
        ],
    )


def local_time(at: float) -> str:
    return datetime.fromtimestamp(at).isoformat(" ", "minutes") if at else "-"


def print_table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [[one_line(cell) for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


async def _fork(args: Namespace) -> None:
    async with open_target(args, write=True) as k:
        session = await k.session(args.session, create=False)
        turns = [args.turn] if args.turn else [turn.id for turn in (await session.snapshot(limit=1)).turns]
        if not turns:
            raise UnknownTurn(f"session {args.session!r} has no turn to fork at")
        fork = await session.fork(turns[0], name=args.name)
    _done(args, {"session": fork.name, "from": session.name, "turn": turns[0]}, fork.name)


async def _export(args: Namespace) -> None:
    """A session is written whole or not at all, so that one that is damaged spoils no other's backup."""
    failures = []
    async with open_target(args, write=False) as k:
        named = {name: await k.session(name, create=False) for name in args.session}
        for name in named or [info.name for info in await every_session(k)]:
            with SpooledTemporaryFile(SPOOL_BYTES) as spool:
                try:
                    session = named.get(name) or await k.session(name, create=False)
                    await session.export(lambda lines: spool.write(lines.encode()))
                except UnknownSession:
                    if named:
                        raise
                except StoreError as error:
                    failures.append(f"session {name!r} was left out: {error}")
                else:
                    spool.seek(0)
                    shutil.copyfileobj(spool, sys.stdout.buffer)
    if failures:
        raise StoreError("\n".join(failures))


async def _delete(args: Namespace) -> None:
    if args.url:
        async with open_target(args, write=True) as k:
            await (await k.session(args.session, create=False)).delete()
    else:
        async with open_archive(args.store, write=True) as archive:
            head = await archive.head(check_name(args.session, "the session's name"))
            if head.holder is not None or not await archive.store.delete(head):
                raise SessionBusy(
                    f"a node is at work on session {head.name!r}; delete it through one, with --url"
                )
            if isinstance(archive.store, SqliteStore):
                await archive.store.erase()
    _done(args, {"deleted": args.session}, f"deleted {args.session}")


async def _import(args: Namespace) -> None:
    try:
        with open(0 if args.file == "-" else args.file, encoding="utf-8") as file:
            async with open_archive(args.store, write=True, create=True) as archive:
                names = await import_sessions(archive, file)
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{args.file} is not UTF-8 text: {error}") from None
    _done(args, {"imported": names}, f"imported {len(names)} session{'s' * (len(names) != 1)}")


def _done(args: Namespace, data: object, text: str) -> None:
    if args.json:
        print_json(data)
    else:
        print(text)
