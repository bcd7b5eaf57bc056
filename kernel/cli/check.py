"""`turn-kernel check`"""

from argparse import Namespace
from contextlib import suppress

from ..core.errors import StoreError, UnknownSession
from ..core.events import value_apart
from ..core.fold import SessionState
from ..runtime.heads import head_at, summarize, summary_state, unfinished
from ..runtime.inspection import offline_kernel, open_archive
from ..runtime.reading.archive import Archive
from ..stores.base import Head
from ..stores.sqlite.store import SqliteStore
from ..testing.invariants import LogChecker
from .sessions import every_session
from .terminal import one_line, print_json


async def run(args: Namespace) -> int:
    problems: list[tuple[str | None, str]] = []
    events = 0
    async with open_archive(args.store, write=False) as archive:
        if isinstance(archive.store, SqliteStore):
            problems += [(None, f"the file is corrupt: {damage}") for damage in archive.store.damage()]
        sessions = await every_session(offline_kernel(archive.store))
        for info in sessions:
            events += info.seq
            with suppress(UnknownSession):  # Deleted since it was listed.
                problems += [(info.name, problem) for problem in await _check(archive, info.name)]
    if args.json:
        found = [{"session": name, "problem": problem} for name, problem in problems]
        print_json({"ok": not problems, "sessions": len(sessions), "events": events, "problems": found})
    else:
        for name, problem in problems:
            print(one_line(problem if name is None else f"session {name!r}: {problem}"))
        print(f"{len(sessions):,} sessions, {events:,} events, {len(problems):,} problems")
    return 1 if problems else 0


def _entry(head: Head) -> object:
    """What recovery takes from a head, and the log alone decides."""
    turns = unfinished(head)
    return head.open_from, summarize(summary_state(head)), turns.scheduled, turns.others_from


async def _check(archive: Archive, name: str) -> list[str]:
    head = await archive.head(name)
    checker, state = LogChecker(), SessionState()
    problems: list[str] = []
    after = 0
    try:
        while after < head.seq:
            for event in await archive.page(name, after, head.seq):
                after = event.seq
                problems += map(str, checker.feed(event))
                if not problems:
                    state.apply(event)
                if id := value_apart(event):
                    await archive.values(name, [id])
        stored = _entry(head)
    except StoreError as error:
        return [*problems, str(error)]
    folded = head_at(head, state, head.epoch, head.alive_at)
    if not problems and _entry(folded) != stored:
        problems.append("its entry disagrees with its log, so recovery would go wrong")
    return problems
