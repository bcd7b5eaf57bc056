"""What every store must do."""

import random
import sys
from contextlib import nullcontext
from itertools import groupby, product
from operator import itemgetter

import pytest
import trio

from kernel.core.rows import Row
from kernel.runtime.reading.archive import END
from kernel.stores import open_store
from kernel.stores.base import AWAKE, Append, Head, OpenAsk
from kernel.stores.memory import MemoryStore
from tests.postgres import empty_store
from tests.shared_memory import MemoryCluster

ALL = sys.maxsize
AWKWARD = "a'b\"c\\d $1 %s ?;-- é🙂"


@pytest.fixture(params=["memory", "memory node", "sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "postgres":
        return empty_store()
    return {"memory": ":memory:", "memory node": None, "sqlite": tmp_path / "store.db"}[request.param]


@pytest.fixture
async def store(location):
    opened = await open_store(location) if location else MemoryCluster().node()
    yield opened
    await opened.aclose()


def row(seq, turn="t", data=b"x", *, opens=False, alias=None):
    return Row(seq, turn, opens, alias, data)


def stored(*rows):
    return [(r.seq, r.turn, r.data) for r in rows]


def creation(name="s", rows=(), values=None, **fields):
    head = Head(name, f"uid of {name}", None, 1.5, b"null", 1, len(rows), None, 2.5, b"[]", 3.5)
    return Append(0, 0, head._replace(**fields), list(rows), values or {})


def following(earlier, rows=(), values=None, **fields):
    head = earlier.head._replace(**{"seq": earlier.head.seq + len(rows), **fields})
    return Append(earlier.head.epoch, earlier.head.seq, head, list(rows), values or {})


async def commit(store, *appends):
    assert await store.append(appends) == set()
    return appends[0]


def settled(head):
    """A store may know that the writer lived on after its last append."""
    return head and head._replace(alive_at=None)


async def test_an_unknown_session_has_nothing(store):
    await commit(store, creation("other", [row(1, opens=True)], {"v": b"1"}))
    assert await store.head("s") is None
    assert await store.read("s", 0, END, ALL) == await store.read("s", 0, END, ALL, "t") == []
    assert (
        await store.outline("s", END, 9, openings=False) == await store.read_each("s", ["t"], END, ALL) == []
    )
    assert await store.find("s", "t") is None
    assert await store.values("s", ["v"]) == {}
    assert not await store.delete(creation().head)


async def test_everything_comes_back_exactly(store):
    blob = bytes(range(256)) * 40
    rows = [row(1, AWKWARD, blob, opens=True), row(2, None, b""), row(3, AWKWARD, alias=AWKWARD + "2")]
    fields = {"owner": AWKWARD, "created_at": 1798913275.123, "active_at": 0.1 + 0.2, "open_from": 1}
    fields |= {"agent": AWKWARD, "status": "sleeping", "wake_at": 1798913275.321}
    made = await commit(
        store, creation(AWKWARD, rows, {AWKWARD: blob}, metadata=blob, summary=blob, **fields)
    )
    head = await store.head(AWKWARD)
    assert settled(head) == settled(made.head)
    assert head.alive_at >= made.head.alive_at
    assert await store.read(AWKWARD, 0, END, ALL) == stored(*rows)
    assert await store.find(AWKWARD, AWKWARD + "2") == stored(*rows)[2]
    assert await store.values(AWKWARD, [AWKWARD, "absent"]) == {AWKWARD: blob}


async def test_an_append_moves_the_head(store):
    first = await commit(store, creation())
    fields = {"epoch": 2, "open_from": 1, "active_at": 9.0, "summary": b"[1]", "alive_at": 4e9}
    fields |= {"metadata": b"{}", "status": "waiting", "wake_at": 5e9}
    second = await commit(store, following(first, [row(1, opens=True)], **fields))
    assert await store.head("s") == second.head


@pytest.mark.parametrize("stale", ["epoch", "seq", "ahead", "uid", "creation", "absent"])
async def test_the_fence_refuses_a_stale_writer_alone(store, stale):
    first = await commit(store, creation("s", [row(1)], epoch=2))
    attempt = following(first, [row(2)], {"v": b"1"}, open_from=2)
    attempt = {
        "epoch": attempt._replace(epoch=1),
        "seq": attempt._replace(seq=0),
        "ahead": attempt._replace(seq=2),
        "uid": attempt._replace(head=attempt.head._replace(uid="another")),
        "creation": attempt._replace(epoch=0, seq=0),
        "absent": attempt._replace(head=attempt.head._replace(name="absent")),
    }[stale]
    assert await store.append([creation("z"), attempt, creation("a")]) == {attempt.head.name}
    assert settled(await store.head("s")) == settled(first.head)
    assert await store.read("s", 0, END, ALL) == stored(row(1))
    assert await store.values("s", ["v"]) == {}
    assert sorted(head.name for head in await store.heads(None, None, 9)) == ["a", "s", "z"]


async def test_of_two_racing_appends_one_lands(store):
    first, refusals = await commit(store, creation()), {}

    async def race(data):
        refusals[data] = await store.append([following(first, [row(1, data=data)], epoch=2)])

    async with trio.open_nursery() as nursery:
        nursery.start_soon(race, b"a")
        nursery.start_soon(race, b"b")
    (winner,) = [data for data, refused in refusals.items() if not refused]
    assert await store.read("s", 0, END, ALL) == stored(row(1, data=winner))


async def test_read_starts_in_the_row_that_holds_the_event_and_keeps_its_budget(store):
    a, b, c = rows = [row(1, "t", b"1234"), row(4, "u", b"1234"), row(6, "t", b"1234")]
    await commit(store, creation("s", rows, seq=9))
    assert await store.read("s", 2, END, ALL) == stored(a, b, c)
    assert await store.read("s", 3, END, ALL) == stored(b, c)
    assert await store.read("s", 8, 9, ALL) == stored(c)
    assert await store.read("s", 0, 5, ALL) == await store.read("s", 0, END, 5) == stored(a, b)
    assert await store.read("s", 0, END, 4) == await store.read("s", 0, END, 1) == stored(a)
    assert await store.read("s", 0, END, ALL, "t") == stored(a, c)
    assert await store.read("s", 1, END, ALL, "t") == stored(c)
    assert await store.read("s", 0, 5, ALL, "t") == await store.read("s", 0, END, 1, "t") == stored(a)


async def test_an_outline_goes_back_and_turns_are_read_in_the_order_given(store):
    turns = "abacbc"
    rows = [row(seq, turn, opens=turn not in turns[: seq - 1]) for seq, turn in enumerate(turns, 1)]
    await commit(store, creation("s", [*rows, row(7, None)]))
    assert await store.outline("s", END, 2, openings=True) == [(4, "c"), (2, "b")]
    assert await store.outline("s", END, 2, openings=False) == [(6, "c"), (5, "b")]
    assert await store.outline("s", 4, 9, openings=False) == [(3, "a"), (2, "b"), (1, "a")]
    assert (
        await store.outline("s", END, 0, openings=True) == await store.outline("s", 1, 9, openings=True) == []
    )
    assert await store.read_each("s", ["c", "x", "a"], END, ALL) == stored(rows[3], rows[5], rows[0], rows[2])
    assert await store.read_each("s", ["c", "a"], 5, 2) == stored(rows[3], rows[0])


async def test_a_long_run_of_one_turns_rows_reads_from_any_point(store):
    turns = ["t"] * 150 + [None, "t", "u", "u", "t", "t"]
    rows = [row(seq, turn, b"%d" % seq, opens=seq in (1, 153)) for seq, turn in enumerate(turns, 1)]
    latest = await commit(store, creation("s", rows[:1]), creation("z", [row(1, opens=True)]))
    for start in range(1, len(rows), 5):
        latest = await commit(store, following(latest, rows[start : start + 5]))
    own = [each for each in rows if each.turn == "t"]
    for after in (0, 1, 63, 64, 100, 150, 154):
        assert await store.read("s", after, END, ALL) == stored(*rows[after:])
        assert await store.read("s", after, 155, ALL, "t") == stored(
            *(r for r in own if after < r.seq <= 155)
        )
    assert await store.read_each("s", ["u", "t"], END, ALL) == stored(*rows[152:154], *own)


async def test_find_gives_the_first_mention(store):
    rows = [row(1, "t", opens=True), row(2, "t", alias="m"), row(3, "t"), row(4, "m", opens=True)]
    await commit(store, creation("s", rows), creation("other", [row(1, "u", alias="n")]))
    assert [await store.find("s", id) for id in "tmn"] == [*stored(*rows[:2]), None]


async def test_a_value_can_be_large_and_can_be_replaced(store):
    large = random.Random(0).randbytes(10_000_000)
    first = await commit(store, creation("s", [], {"v": large}), creation("z", [], {"v": b"z"}))
    assert await store.values("s", ["v"]) == {"v": large}
    await commit(store, following(first, [], {"v": b"new", "w": b""}))
    assert await store.values("s", ["v", "w"]) == {"v": b"new", "w": b""}
    assert await store.values("z", ["v", "w"]) == {"v": b"z"}


async def test_sessions_are_found_by_their_time_to_wake_and_their_agent(store):
    timer = await commit(
        store,
        creation("timer", wake_at=5.0),
        creation("awake", wake_at=AWAKE),
        creation("sales", wake_at=7.0, agent="sales"),
        creation("idle"),
    )
    assert sorted(await store.due(-1, 9, ["sales"])) == ["awake", "sales", "timer"]
    assert await store.due(AWAKE, 9, ["support"]) == await store.due(AWAKE, 5, ["sales"]) == ["timer"]
    assert [await store.next_wake(after) for after in (AWAKE, 5, 7)] == [5, 7, None]
    await commit(store, following(timer, wake_at=None))
    assert (await store.due(AWAKE, 6, []), await store.next_wake(AWAKE)) == ([], 7)


async def test_sessions_are_listed_and_counted_by_status_whether_awake_or_not(store):
    kinds = [("idle", None), ("idle", 9.0), ("running", AWAKE), ("waiting", AWAKE), ("waiting", None)]
    made = [
        creation(f"s{n}", active_at=float(n), owner="me" if n % 2 else None, status=status, wake_at=wake_at)
        for n, (status, wake_at) in enumerate(kinds * 3)
    ]
    await commit(store, *made)
    made[2] = await commit(store, following(made[2], status="sleeping", wake_at=8.0))
    assert await store.counts() == {"running": 2, "waiting": 6, "sleeping": 1}
    for owner, status in product((None, "me"), ("idle", "running", "waiting", "sleeping")):
        seen = []
        while page := await store.heads(owner, seen[-1] if seen else None, 2, status):
            seen += [(head.active_at, head.name) for head in page]
        heads = [a.head for a in reversed(made) if a.head.status == status and owner in (None, a.head.owner)]
        assert seen == [(head.active_at, head.name) for head in heads]


async def test_the_index_of_asks_changes_with_appends_and_goes_with_its_session(store):
    a, b, c = asks = [
        OpenAsk(1.0, "t.1", "mine", "me", b"1234"),
        OpenAsk(1.0, "t.1", "other", None, b"1234"),
        OpenAsk(2.0, "t.0", "mine", "me", b"1234"),
    ]
    mine = creation("mine", owner="me")._replace(asks={a.id: a, c.id: c})
    other = creation("other")._replace(asks={b.id: b})
    await commit(store, mine, other)
    assert await store.asks(None, None, 9, ALL) == asks
    assert await store.asks(None, None, 2, ALL) == await store.asks(None, None, 9, 5) == [a, b]
    assert await store.asks(None, a[:3], 9, ALL) == [b, c]
    assert await store.asks("me", None, 9, ALL) == [a, c]
    c = c._replace(data=b"again")
    await commit(store, following(mine)._replace(asks={a.id: None, "absent": None, c.id: c}))
    assert await store.asks(None, None, 9, ALL) == [b, c]
    assert await store.delete(other.head)
    assert await store.asks(None, None, 9, ALL) == [c]


async def test_idle_sessions_are_neither_unfinished_nor_lately_written(store):
    await commit(
        store,
        creation("old"),
        creation("dormant", open_from=1),
        creation("active", active_at=20.0),
        creation("updated", alive_at=20.0),
    )
    assert [head.name for head in await store.idle(10, 9)] == ["old"]
    assert len(await store.idle(30, 2)) == 2


@pytest.mark.parametrize("ending", ["stored", "taken", "raises"])
async def test_sessions_are_inserted_in_parts_and_all_or_none(store, ending):
    rows = [row(seq, data=bytes(600_000), opens=seq == 1) for seq in (1, 2, 3)]
    ask = OpenAsk(1.0, "t.1", "big", None, b"{}")
    last = creation("big", rows[2:], seq=3, open_from=1, wake_at=AWAKE)._replace(asks={ask.id: ask})

    async def parts():
        yield creation("big", rows[:1], {"v": b"1"})
        yield creation("big", rows[1:2])
        yield last
        assert await store.head("big") is None
        await commit(store, creation("small" if ending == "taken" else "bystander"))
        yield creation("small", [row(1)])
        if ending == "raises":
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) if ending == "raises" else nullcontext():
        assert await store.insert(parts()) == ("small" if ending == "taken" else None)
    if ending == "stored":
        assert settled(await store.head("big")) == settled(last.head)
        assert await store.read("small", 0, END, ALL) == stored(row(1))
    else:
        assert len(await store.heads(None, None, 9)) == 1
        await commit(store, creation("big"))
    whole = (
        await store.read("big", 0, END, ALL),
        await store.values("big", ["v"]),
        await store.asks(None, None, 9, ALL),
    )
    assert whole == ((stored(*rows), {"v": b"1"}, [ask]) if ending == "stored" else ([], {}, []))


async def test_heads_page_by_falling_activity_then_name(store):
    names = ["a", "B", "b", "é", "🙂", "\uff5e", "_", "a b"]
    made = [creation(n, active_at=float(i % 2), owner="me" if i % 3 else None) for i, n in enumerate(names)]
    await commit(store, *made)
    for owner in (None, "me", "nobody"):
        expected = [(a.head.active_at, a.head.name) for a in made if owner in (None, a.head.owner)]
        seen = []
        while page := await store.heads(owner, seen[-1] if seen else None, 3):
            assert len(page) <= 3
            seen += [(head.active_at, head.name) for head in page]
        assert seen == sorted(expected, reverse=True)


async def test_delete_is_fenced_and_leaves_nothing_to_the_next_of_that_name(store):
    rows = [row(1, opens=True), row(2, alias="m")]
    await commit(store, creation("other", rows, {"v": b"1"}))
    made = await commit(store, creation("s", rows, {"v": b"1"}))
    assert not await store.delete(made.head._replace(seq=1))
    assert not await store.delete(made.head._replace(uid="another"))
    assert await store.delete(made.head)
    assert await store.head("s") is None
    await commit(store, creation("s", uid="second"))
    assert await store.read("s", 0, END, ALL) == await store.outline("s", END, 9, openings=True) == []
    assert (await store.find("s", "m"), await store.values("s", ["v"])) == (None, {})
    assert await store.read("other", 0, END, ALL) == stored(*rows)


async def test_concurrent_reads_each_get_their_own_answer_though_some_are_cancelled(store):
    names = [f"s{number}" for number in range(600)]
    await commit(store, *[creation(name, [row(1, name, name.encode(), opens=True)]) for name in names])
    answered = []

    async def look(name):
        assert (await store.head(name)).name == name
        assert (
            await store.read(name, 0, END, ALL)
            == [await store.find(name, name)]
            == [(1, name, name.encode())]
        )
        answered.append(name)

    async with trio.open_nursery() as nursery, trio.open_nursery() as doomed:
        for name in names:
            nursery.start_soon(look, name)
            doomed.start_soon(store.head, name)
        await trio.lowlevel.checkpoint()
        doomed.cancel_scope.cancel()
    assert sorted(answered) == sorted(names)


async def test_random_logs_read_as_they_do_from_memory(store):
    draw, model = random.Random(1), MemoryStore()
    latest = {name: creation(name) for name in "xyz"}
    for each in (store, model):
        await commit(each, *latest.values())
    for _ in range(80):
        earlier = latest[name := draw.choice("xyz")]
        seq, turn = earlier.head.seq + 1, draw.choice([None, *"abcdefgh"])
        opens = turn is not None and not await model.read(name, 0, END, 1, turn)
        alias = draw.choice([None, f"m{seq}"]) if turn and not opens else None
        rows = [row(seq, turn, draw.randbytes(draw.randint(1, 9)), opens=opens, alias=alias)]
        latest[name] = following(earlier, rows, seq=seq + draw.randint(0, 2))
        for each in (store, model):
            await commit(each, latest[name])
    for _ in range(200):
        last = latest[name := draw.choice("xyz")].head.seq
        after, until = sorted(draw.sample(range(last + 1), 2))
        for method, *args in [
            ("read", after, until, draw.randint(1, 60), draw.choice([None, "a", "b"])),
            ("read_each", draw.sample("abcdefgh", 3), until, draw.randint(1, 60)),
            ("find", draw.choice(["c", f"m{after}"])),
        ]:
            assert await getattr(store, method)(name, *args) == await getattr(model, method)(name, *args)
        for openings in (True, False):
            ours, theirs = [await each.outline(name, until, 99, openings=openings) for each in (store, model)]
            assert [min(run) for _, run in groupby(ours, itemgetter(1))] == [
                min(run) for _, run in groupby(theirs, itemgetter(1))
            ]


@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
async def test_a_reader_sees_commits_beside_the_writer_and_after_it(location):
    writer = await open_store(location)
    reader = await open_store(location, create=False, write=False)
    made = await commit(writer, creation("s", [row(1)]))
    assert settled(await reader.head("s")) == settled(made.head)
    for each in (writer, reader):
        await each.aclose()
    again = await open_store(location, create=False)
    await commit(again, following(made, [row(2)], epoch=2))
    assert await again.read("s", 0, END, ALL) == stored(row(1), row(2))
    await again.aclose()
