"""Reading made-up logs: their order, their size, and what a newer release may put in them."""

import random
from itertools import count

import orjson
import pytest

import kernel
from kernel.core import events as e
from kernel.core.codec import event_to_json, known_events
from kernel.core.fold import SessionState, fold_turns
from kernel.core.rows import pack
from kernel.runtime.heads import head_at, new_head, summary_state
from kernel.runtime.inspection import offline_kernel
from kernel.runtime.reading import copies
from kernel.runtime.reading.archive import Archive
from kernel.stores.base import Append
from kernel.stores.memory import MemoryStore

MIB = 2**20


class Metered(MemoryStore):
    """Counts the bytes of rows that it reads, and notes the most that it is given at once."""

    taken = largest = 0

    async def read_each(self, *args):
        rows = await super().read_each(*args)
        self.taken += sum(len(row[2]) for row in rows)
        return rows

    async def append(self, appends):
        self.largest = max(self.largest, *map(weight, appends))
        return await super().append(appends)

    async def insert(self, parts):
        async def weighed():
            async for part in parts:
                self.largest = max(self.largest, weight(part))
                yield part

        return await super().insert(weighed())


def weight(append):
    return sum(len(row.data) for row in append.rows) + sum(map(len, append.values.values()))


class Log:
    def __init__(self):
        self.events, self.state = [], SessionState()

    def add(self, kind, *fields, **named):
        self.events.append(event := kind(len(self.events) + 1, *fields, **named))
        self.state.apply(event)
        return event.seq

    def accept(self, id, text=""):
        self.add(e.TurnAccepted, id, text, "/", 1.0)

    def turn(self, id, text=""):
        self.accept(id, text)
        self.add(e.TurnStarted, id, 1)
        self.add(e.TurnEnded, id, "completed", 1.0)

    def rewind(self, id):
        turns = fold_turns(self.events)
        position = turns[id].position
        self.add(e.Rewound, position, [id for id in turns if turns[id].position >= position])

    async def archive(self, change=lambda data: data):
        head = head_at(new_head("s", "uid", None, 1.0, b"null", "sales"), self.state, 1, 1.0)
        rows = [row._replace(data=change(row.data)) for row in pack(self.events)]
        await (store := Metered()).append([Append(0, 0, head, rows, {})])
        store.largest = 0
        return Archive(store, kernel.Limits()), head


def tangled(seed):
    """Turns that queue, overtake each other, are cancelled unstarted, and are rewound."""
    draw, log, ids = random.Random(seed), Log(), map(str, count())
    for _ in range(draw.randint(1, 120)):
        current = log.state.current and log.state.current.record.id
        queued = [id for id in log.state.turns if id != current]
        match draw.choice("aaabbbcdde"):
            case "a":
                log.accept(next(ids), "x" * draw.choice([0, 0, 0, 0, 100_000]))
            case "b" if current:
                log.add(e.TurnEnded, current, "completed", 1.0)
            case "b" | "d" if queued and not current:
                log.add(e.TurnStarted, draw.choice(queued), 1)
            case "c" if queued:
                log.add(e.TurnEnded, draw.choice(queued), "cancelled", 1.0)
            case "d" if current:
                log.add(e.TextAdded, current, "y" * draw.choice([1, 1, 1, 200_000]))
            case "e" if not log.state.turns:
                if shown := [id for id, t in fold_turns(log.events).items() if not log.state.hides(t)]:
                    log.rewind(draw.choice(shown))
    for id in list(log.state.turns)[: seed % 2 * 999]:
        log.add(e.TurnEnded, id, "cancelled", 1.0)
    return log


@pytest.mark.parametrize("seed", range(40))
async def test_pages_agree_with_a_fold_of_the_whole_log(seed):
    log = tangled(seed)
    if log.state.current is None:
        log.accept("last")
        log.add(e.TurnStarted, "last", 1)
    log.add(e.AskOpened, (me := log.state.current).record.id, "ask", "confirmation", "?", None, None, "k")
    archive, head = await log.archive()
    shown = [turn for turn in fold_turns(log.events).values() if not log.state.hides(turn)]
    earlier = sorted((t for t in shown if t.ended and t.position < me.position), key=lambda t: t.position)
    assert await archive.history("s", log.state, me, None, None) == [turn.record for turn in earlier]
    assert [t.record for t in await archive.turns_from("s", log.state, 1)][: len(earlier)] == [
        turn.record for turn in earlier
    ]
    for limit in (1, 3):
        records = []
        while page := await archive.history("s", log.state, me, records[0].id if records else None, limit):
            records = page + records
        assert records == [turn.record for turn in earlier]
        records, more = [], True
        while more:
            snapshot = await archive.snapshot(head, records[0].id if records else None, limit, "/")
            assert (snapshot.status, [ask.session for ask in snapshot.asks]) == ("waiting", ["s"])
            records, more = snapshot.turns + records, snapshot.more
        assert records == [turn.record for turn in shown]


async def test_a_snapshot_of_large_turns_reads_no_more_than_it_shows():
    log = Log()
    for number in range(20):
        log.accept(str(number), "x" * MIB)
    log.add(e.TurnStarted, "0", 1)
    log.add(e.AskOpened, "0", "ask", "confirmation", "?", None, None, "k")
    archive, head = await log.archive()
    snapshot = await archive.snapshot(head, None, 1000, "/")
    assert ([turn.id for turn in snapshot.turns], snapshot.more) == (["17", "18", "19"], True)
    assert len(snapshot.asks) == 1 and archive.store.taken < 6 * MIB


async def test_a_page_of_history_costs_the_same_in_a_longer_session_and_after_a_long_rewind():
    async def cost(turns):
        log = Log()
        for number in range(2 * turns):
            log.turn(f"{number:04}")
        log.rewind(f"{turns:04}")
        log.accept("me")
        log.add(e.TurnStarted, "me", 1)
        archive, head = await log.archive()
        assert len(await archive.history("s", log.state, log.state.current, None, 3)) == 3
        assert len((await archive.snapshot(head, None, 3, "/")).turns) == 3
        return archive.store.taken

    assert await cost(300) == await cost(30)


async def test_a_fork_keeps_the_agent_and_title_and_drops_approvals_and_rewound_turns():
    log = Log()
    log.turn("kept")
    log.add(e.ToolAllowed, "refund", True)
    log.turn("rewound")
    log.rewind("rewound")
    log.turn("last")
    log.add(e.SessionUpdated, "Renamed")
    archive, head = await log.archive()
    copy = await copies.fork(archive, head, "last", new_head("copy", "new", None, 2.0, b"null"))
    assert copy == await archive.head("copy") and copy.agent == "sales"
    snapshot = await archive.snapshot(copy, None, 9, "/")
    assert ([turn.id for turn in snapshot.turns], snapshot.allowed) == (["kept", "last"], [])
    assert summary_state(copy).title == "Renamed"
    with pytest.raises(kernel.UnknownTurn, match="rewound"):
        await copies.fork(archive, head, "rewound", new_head("other", "new", None, 2.0, b"null"))


async def exported(archive, name):
    pages = []
    await (await offline_kernel(archive.store).session(name, create=False)).export(pages.append)
    return "".join(pages).splitlines()


async def test_large_copies_go_in_parts_and_a_bad_last_line_leaves_nothing():
    log = Log()
    for number in range(30):
        log.turn(str(number), "x" * 300_000)
    archive, head = await log.archive()
    await copies.fork(archive, head, "29", new_head("copy", "new", None, 2.0, b"null"))
    lines = await exported(archive, "copy")
    assert lines[1:] == (await exported(archive, "s"))[1:]
    target = Archive(Metered(), archive.limits)
    with pytest.raises(kernel.InvalidInput, match=f"line {len(lines)} "):
        await copies.import_sessions(target, [*lines[:-1], "{"])
    assert await target.sessions(None, None, 9) == []
    await copies.import_sessions(target, lines)
    assert await exported(target, "copy") == lines
    assert max(archive.store.largest, target.store.largest) < 2 * MIB


async def test_a_newer_releases_fields_and_events_are_passed_over_or_called_newer():
    def newer(data):
        return data.replace(b"[23]", b"[99]").replace(b"1.0]", b'1.0,null,null,"new"]')

    log = Log()
    log.add(e.TurnAccepted, "t", "hello", "/", 2.0)
    log.add(e.TurnStarted, "t", 1)
    log.add(e.RetryEnded, "t")
    log.add(e.TurnEnded, "t", "completed", 1.0)
    archive, _ = await log.archive(newer)
    session = await offline_kernel(archive.store).session("s", create=False)
    assert (await session.snapshot()).turns == [await session.wait("t")]
    async with session.subscribe(after=0) as events:
        assert await events.batch() == (known := [*log.events[:2], log.events[3]])
    for copying in (session.fork("t"), session.export(print)):
        with pytest.raises(kernel.StoreError, match="newer"):
            await copying

    lines = [event_to_json(event) | {"new": 1} for event in log.events]
    lines[2]["type"] = "new_kind"
    assert known_events(lines) == known
    header = {"format": 2, "session": "n", "uid": "u", "owner": None, "metadata": None, "events": 4, "new": 1}
    lines = [orjson.dumps(line).decode() for line in (header | {"created_at": 1, "alive_at": 1}, *lines)]
    with pytest.raises(kernel.InvalidInput, match=r"line 4 .* newer"):
        await copies.import_sessions(archive, lines)
