"""Rows that a node keeps in a session's tail read back as any others do."""

import random

import pytest

import kernel
from kernel.runtime.reading.archive import END
from kernel.stores import open_store
from kernel.stores.base import AWAKE
from kernel.stores.memory import MemoryStore
from tests.postgres import empty_store, query

from .test_contract import ALL, commit, creation, following, row, settled, stored


@pytest.fixture
def url():
    return empty_store()


@pytest.fixture
async def node(url):
    store = await open_store(url)
    await store.renew()
    yield store
    await store.aclose()


async def streaming(node, pieces):
    rows = [row(seq, data=b"piece %d" % seq, opens=seq == 1) for seq in range(1, pieces + 2)]
    last = await commit(node, following(await commit(node, creation()), rows[:1], wake_at=AWAKE))
    for piece in rows[1:]:
        last = await commit(node, following(last, [piece]))
    return last, rows


@pytest.mark.parametrize("seed", range(3))
async def test_any_mix_of_appends_reads_as_in_memory(node, url, seed):
    draw, model, turns = random.Random(seed), MemoryStore(), ["t0"]
    last = await commit(node, creation(rows=[row(1, "t0", opens=True)], wake_at=AWAKE))
    await commit(model, last)
    turn = "t0"
    for _ in range(150):
        seq, kind = last.head.seq, draw.random()
        if kind < 0.04:
            turns.append(turn := f"t{seq}")
        elif kind < 0.08:
            turn = draw.choice(turns)
        data = draw.randbytes(
            draw.choice([0, 600, 512]) if draw.random() < 0.1 else draw.choice([3, 40, 200])
        )
        changes = {"seq": seq + draw.choice([1, 1, 1, 3]), **({"active_at": seq} if kind > 0.95 else {})}
        last = await commit(node, following(last, [row(seq + 1, turn, data, opens=kind < 0.04)], **changes))
        await commit(model, last)
        assert settled(await node.head("s")) == settled(last.head)
        for _ in range(3):
            after = max(0, last.head.seq - draw.choice([0, 1, 5, draw.randrange(seq + 1)]))
            until, budget = draw.choice([END, after + draw.randrange(1, 30)]), draw.choice([1, 50, 900, ALL])
            for read in [(after, until, budget), (after, until, budget, draw.choice([turn, *turns]))]:
                assert await node.read("s", *read) == await model.read("s", *read), read
        each = "s", draw.sample(turns, min(3, len(turns))), until, budget
        assert await node.read_each(*each) == await model.read_each(*each)
    ((rows,),) = query(url, "SELECT count(*) FROM turn_kernel.log")
    assert rows < 90


async def test_whoever_takes_the_session_keeps_its_tail_and_fences_the_old_owner(node, url):
    last, rows = await streaming(node, 20)
    assert query(url, "SELECT count(*) FROM turn_kernel.log") == [(1,)]
    query(url, "UPDATE turn_kernel.leases SET live = false")
    other = await open_store(url)
    await commit(other, following(last, epoch=2))
    assert await node.append([following(last, [row(22, data=b"late")])]) == {"s"}
    assert await other.read("s", 0, END, ALL) == stored(*rows)
    await other.aclose()


async def test_a_taker_who_missed_a_piece_is_refused(node, url):
    last, _ = await streaming(node, 2)
    query(url, "UPDATE turn_kernel.leases SET live = false")
    await commit(node, following(last, [row(4, data=b"late")]))
    other = await open_store(url)
    assert await other.append([following(last, [row(4)], epoch=2)]) == {"s"}
    assert not await other.delete(last.head)
    await other.aclose()


async def test_a_session_whose_rows_take_no_append_harms_no_other_in_its_commit(node, url):
    damaged = await commit(node, creation("damaged", [row(1), row(2)], seq=1))
    sound = await commit(node, creation("sound"))
    assert await node.append([following(made, [row(made.head.seq + 1)]) for made in (damaged, sound)]) == {
        "damaged"
    }
    assert await node.read("sound", 0, END, ALL) == stored(row(1))
    head = await node.head("damaged")
    assert head.summary == b"" and await node.delete(head)


async def test_a_damaged_tail_is_named_and_can_be_deleted(node, url):
    last, _ = await streaming(node, 2)
    query(url, "UPDATE turn_kernel.sessions SET tail = substr(tail, 1, length(tail) - 1)")
    with pytest.raises(kernel.StoreError, match="corrupt"):
        await node.read("s", 0, END, ALL)
    assert await node.delete(last.head)
