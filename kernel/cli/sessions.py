"""`turn-kernel sessions`"""

import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime

from attrs import asdict

from ..core.errors import InvalidInput, SessionBusy, UnknownTurn
from ..core.records import SessionInfo
from ..core.values import check_count, check_name
from ..runtime.inspection import offline_kernel, open_archive
from ..runtime.interface import Kernel
from ..runtime.reading.copies import import_sessions
from .terminal import one_line, print_json
from .tokens import client_token

PAGE = 1000


async def run(args: Namespace) -> None:
    actions = {"list": _list, "fork": _fork, "export": _export, "delete": _delete, "import": _import}
    await actions[args.action](args)


@asynccontextmanager
async def _open(args: Namespace, *, write: bool) -> AsyncIterator[Kernel]:
    if args.url:
        from ..net.client import connect

        async with connect(args.url, token=client_token(args.url, args.store)) as remote:
            yield remote
    else:
        async with open_archive(args.store, write=write) as archive:
            yield offline_kernel(archive.store)


async def every_session(k: Kernel, limit: int = sys.maxsize) -> list[SessionInfo]:
    found: list[SessionInfo] = []
    while len(found) < limit:
        page = await k.sessions(
            after=found[-1].cursor if found else None, limit=min(PAGE, limit - len(found))
        )
        if not page:
            break
        found += page
    # A session that takes a turn meanwhile moves to the front, behind the pages. Look there again.
    if len(found) > PAGE and limit == sys.maxsize:
        seen = {info.name for info in found}
        moved: list[SessionInfo] = []
        while not moved or moved[-1].active_at >= found[0].active_at:
            if not (page := await k.sessions(after=moved[-1].cursor if moved else None, limit=PAGE)):
                break
            moved += page
        found = [info for info in moved if info.name not in seen] + found
    return found


async def _list(args: Namespace) -> None:
    async with _open(args, write=False) as k:
        found = await every_session(
            k, sys.maxsize if args.limit is None else check_count(args.limit, "--limit")
        )
    if args.json:
        return print_json([asdict(info, recurse=False) for info in found])
    width = max(len(name) for name in ["NAME", *(info.name for info in found)])
    print(f"{'NAME':{width}}  STATE  {'ACTIVE':16}  FIRST MESSAGE")
    for info in found:
        active = datetime.fromtimestamp(info.active_at).isoformat(" ", "minutes")
        state = "busy" if info.busy else "idle"
        print(f"{info.name:{width}}  {state:5}  {active}  {one_line(info.title or '', 60)}")


async def _fork(args: Namespace) -> None:
    async with _open(args, write=True) as k:
        session = await k.session(args.session, create=False)
        turns = [args.turn] if args.turn else [turn.id for turn in (await session.snapshot(limit=1)).turns]
        if not turns:
            raise UnknownTurn(f"session {args.session!r} has no turn to fork at")
        fork = await session.fork(turns[0], name=args.name)
    _done(args, {"session": fork.name, "from": session.name, "turn": turns[0]}, fork.name)


async def _export(args: Namespace) -> None:
    async with _open(args, write=False) as k:
        names = args.session or [info.name for info in await every_session(k)]
        for session in [await k.session(name, create=False) for name in names]:
            await session.export(lambda lines: sys.stdout.buffer.write(lines.encode()))


async def _delete(args: Namespace) -> None:
    if args.url:
        async with _open(args, write=True) as k:
            await (await k.session(args.session, create=False)).delete()
    else:
        async with open_archive(args.store, write=True) as archive:
            head = await archive.head(check_name(args.session, "the session's name"))
            if head.holder is not None or not await archive.store.delete(head):
                raise SessionBusy(
                    f"a node is at work on session {head.name!r}; delete it through one, with --url"
                )
    _done(args, {"deleted": args.session}, f"deleted {args.session}")


async def _import(args: Namespace) -> None:
    try:
        with open(0 if args.file == "-" else args.file, encoding="utf-8-sig") as file:
            lines = file.readlines()
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{args.file} is not UTF-8 text: {error}") from None
    async with open_archive(args.store, write=True, create=True) as archive:
        names = await import_sessions(archive, lines)
    _done(args, {"imported": names}, f"imported {len(names)} session{'s' * (len(names) != 1)}")


def _done(args: Namespace, data: object, text: str) -> None:
    if args.json:
        print_json(data)
    else:
        print(text)
