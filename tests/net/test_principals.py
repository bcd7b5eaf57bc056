"""Roles, the inbox, listings under a rule, and the methods for waiting, editing and approving."""

import itertools

import attrs
import pytest
import trio

import kernel
from kernel import Principal, connect
from kernel.net.server import listing
from kernel.runtime.environment import Environment
from tests.net.harness import TOKEN, raw, relayed, request, served, web
from tests.support import first


@kernel.tool(confirm=True, approver="manager")
async def refund(amount: int) -> int:
    """Give money back."""
    return amount


async def shop(turn):
    if turn.input == "refund":
        try:
            return await turn.call(refund, {"amount": 100})
        except kernel.ToolDenied as denial:
            return str(denial)
    if turn.input == "pay":
        return await turn.wait_for("paid", role="bank")
    return await turn.confirm("Sure?") if turn.input == "confirm" else turn.input


async def sales(turn):
    return "sales"


def anyones(*actions):
    return lambda action, name, owner: action in actions


PEOPLE = {
    "ann": Principal("ann", agents=["shop"]),
    "mia": Principal("mia", anyones("read", "answer", "revoke"), roles=["manager"]),
    "buyer": Principal("buyer", agents=["sales"]),
    "auditor": Principal("auditor", anyones("read")),
    "bank": Principal("bank", anyones("signal"), roles=["bank"]),
    # A rule from before there were other ways to change a session.
    "guest": Principal("guest", lambda action, name, owner: action not in ("send", "answer", "delete")),
}


def shops():
    return served({"shop": shop, "sales": sales}, authorize=PEOPLE.get)


async def test_an_approver_finds_and_corrects_what_its_owner_cannot_approve():
    async with (
        shops() as (k, server),
        connect(server.url, token="ann") as ann,
        connect(server.url, token="mia") as mia,
        connect(server.url, token="auditor") as auditor,
    ):
        other = await k.session("other", principal="bob")
        await other.send("confirm")
        await first(other, kernel.AskOpened)
        session = await ann.session("anns")
        turn_id = await session.send("refund")
        await first(session, kernel.AskOpened)
        (ask,) = await ann.asks()
        assert (ask.session, ask.owner, ask.approver, ask.tool) == ("anns", "ann", "manager", "refund")
        assert await ann.asks(answerable=True) == await auditor.asks(answerable=True) == []
        assert await mia.asks(answerable=True) == await auditor.asks() == await k.asks()
        assert await mia.asks(after=(await mia.asks(limit=1))[0].cursor) == (await k.asks())[1:] != []
        assert [info.name for info in await ann.sessions(status="waiting")] == ["anns"]
        with pytest.raises(kernel.NotAuthorized):
            await session.answer(ask.id, True)
        reviewing = await mia.session("anns")
        with pytest.raises(kernel.InvalidAnswer):
            await reviewing.answer(ask.id, True, args={"amount": "all"})
        await reviewing.answer(ask.id, True, args={"amount": 5}, always=True)
        assert (await session.wait(turn_id)).output == 5
        assert (await session.snapshot()).allowed == ["refund"]
        await reviewing.revoke("refund")
        turn_id = await session.send("refund")
        await reviewing.answer(
            (await first(session, kernel.AskOpened, turn_id=turn_id)).ask_id, False, "Twice?"
        )
        assert "Twice?" in (await session.wait(turn_id)).output


async def test_the_inbox_says_which_asks_are_mine_and_roles_cannot_be_claimed():
    async with shops() as (k, server), raw(server, "ann") as ann:
        for text in ("refund", "confirm"):
            session = await k.session(text, principal="ann")
            await session.send(text)
            await first(session, kernel.AskOpened)
        asks = sorted(await ann.call("asks"), key=lambda ask: ask["may_answer"])
        assert [(ask["title"], ask["may_answer"]) for ask in asks] == [("refund", False), ("confirm", True)]
        answer = {"session": "refund", "ask_id": asks[0]["id"], "value": True}
        assert await ann.error("answer", **answer, roles=["manager"]) == "invalid_input"


async def test_only_those_whom_a_wait_names_can_end_it():
    async with shops() as (_, server), connect(server.url, token="ann") as ann, web(server, "bank") as bank:
        session = await ann.session("s")
        turn_id = await session.send("pay")
        await first(session, kernel.WaitOpened)
        with pytest.raises(kernel.NotAuthorized):
            await session.signal("paid", "so I say")
        await bank.post("/rpc", json=request(1, "signal", session="s", name="paid", value=12))
        assert (await session.wait(turn_id)).output == 12


async def test_a_rule_that_refuses_old_changes_refuses_their_new_forms():
    async with shops() as (k, server), raw(server, "guest") as guest:
        session = await k.session("s")
        turn_id = (await session.wait(await session.send("hi"))).id
        for method, params in {
            "rewind": {"turn_id": turn_id},
            "update": {"title": "x"},
            "revoke": {"tool": "t"},
        }.items():
            assert await guest.error(method, session="s", **params) == "not_authorized"


async def test_a_principal_starts_only_its_own_agents():
    async with (
        shops() as (k, server),
        connect(server.url, token="ann") as ann,
        connect(server.url, token=TOKEN) as op,
    ):
        assert (ann.agents, op.agents, op.roots) == (["shop"], ["shop", "sales"], list(k.roots))
        with pytest.raises(kernel.NotAuthorized, match="sales"):
            await ann.session(agent="sales")
        with pytest.raises(kernel.UnknownAgent, match="nobody"):
            await op.session(agent="nobody")
        session = await op.session(agent="sales")
        assert (await session.wait(await session.send("hi"))).output == "sales"
        async with connect(server.url, token="buyer") as buyer:
            assert (await (await buyer.session()).info()).agent == "sales"


async def test_editing_scheduling_and_files():
    file = kernel.File("résumé 1.pdf", "application/pdf", b"%PDF\0")
    async with shops() as (_, server), connect(server.url, token="ann") as ann, raw(server, "ann") as wire:
        session = await ann.session("s")
        turn_id = (await session.wait(await session.send("one", files=[file], at=1))).id
        assert await session.files(turn_id) == [file]
        await session.update(title="Große Frage", metadata={"n": (1, 2)})
        assert [info["metadata"] for info in await wire.call("sessions", search="GROSSE")] == [{"n": [1, 2]}]
        assert await wire.call("sessions", search="other") == []
        for _ in range(2):  # As after a lost reply.
            await session.rewind(turn_id)
        await session.send("later", at=4e9)
        assert [(turn.input, turn.due) for turn in (await session.snapshot()).turns] == [("later", 4e9)]
        async with web(server) as operator, connect(server.url, token=TOKEN) as remote:
            assert "# TYPE" in await remote.metrics()
            response = await operator.get("/metrics")
        assert response.headers["content-type"].startswith("text/plain") and "# TYPE" in response.text


async def test_a_listing_under_a_rule_looks_at_few_rows_a_request_and_names_no_hidden_one(monkeypatch):
    monkeypatch.setattr(listing, "SCANNED_ROWS", 10)
    ticks, asked = itertools.count(), []
    monkeypatch.setattr(Environment, "stamp", lambda self: float(next(ticks) // 3))  # Some are tied.

    def allows(action, name, owner):
        asked.append(name)
        return owner == "ann"

    async with (
        served(authorize=lambda token: Principal("ann", allows)) as (k, server),
        raw(server, "t") as wire,
    ):
        for number in range(100):
            await k.session(
                f"secret{number}" if number % 45 else f"s{number}", principal="bob" if number % 45 else "ann"
            )
        names, page = [], {"next": None}
        while not names or page["next"] is not None:
            asked.clear()
            page = await wire.call("sessions", after=page["next"], limit=5, paged=True)
            assert len(asked) <= 15 and "secret" not in str(page)
            names += [info["name"] for info in page["items"]]
        assert (
            names == ["s90", "s45", "s0"] == [info["name"] for info in await wire.call("sessions", limit=5)]
        )
        async with connect(server.url, token="t") as client:
            assert [info.name for info in await client.sessions(limit=5)] == names


async def test_a_connection_does_not_keep_a_role_that_was_taken_away(autojump_clock):
    people = {"t": PEOPLE["mia"]}
    async with relayed(shop, authorize=people.get) as (k, relay), relay.connect(token="t") as mia:
        local = await k.session("s")
        await local.send("refund")
        session, ask = await mia.session("s"), await first(local, kernel.AskOpened)
        people["t"] = attrs.evolve(people["t"], roles=[])
        await trio.sleep(62)
        with pytest.raises(kernel.NotAuthorized):
            await session.answer(ask.ask_id, True)
        assert mia.roles == []


def test_one_role_given_as_text_is_not_taken_for_its_letters():
    with pytest.raises(kernel.InvalidInput, match=r"\['manager'\]"):
        Principal("mia", roles="manager")
