from itertools import count

import pytest
import trio

import kernel
from kernel.runtime.environment import Environment
from kernel.smooth import PROTOCOL

from .peer import AGENT_ID, TOKEN, connected, echo, inner, serving, talking


async def pages(peer, action, items, **fields):
    found, cursor = [], None
    while True:
        page = await peer.ask(action, cursor=cursor, **fields)
        found.append(page[items])
        cursor = page["nextCursor"]
        assert page["hasMore"] == bool(cursor)
        if not cursor:
            return found


@pytest.mark.parametrize("limit", [1, 2, 3, 7, 8, 500, "bad"])
async def test_messages_page_newest_first_and_a_cancelled_turn_has_no_reply(limit):
    async def agent(turn):
        await echo(turn)
        if turn.input == "c":
            await trio.sleep_forever()

    async with talking(agent) as (_, _, peer):
        await peer.chat("a")
        await peer.chat("b")
        await peer.begin("c")
        await peer.send("cancel")
        await peer.until("cancelled")
        await peer.begin("d")
        last = inner((await peer.until("eventual_response"))[-1])["messageId"]
        found = await pages(peer, "get_conversation_messages", "messages", limit=limit)
        assert (await peer.ask("list_conversations"))["conversations"][0]["messageCount"] == 7
    messages = [message for page in found for message in page]
    assert "".join(message["content"]["text"] for message in messages) == "DdcBbAa"
    assert all((m["direction"] == "outbound") == m["content"]["text"].isupper() for m in messages)
    assert messages[0]["id"] == last and len({message["id"] for message in messages}) == 7
    assert all(len(page) == limit for page in found[:-1]) and found[-1]


@pytest.mark.parametrize("text", ["x" * 200_000, "\x01" * 40_000], ids=["plain", "escaped"])
async def test_a_page_of_long_messages_ends_early(text):
    async with talking(echo) as (_, _, peer):
        for _ in range(3):
            await peer.chat(text)
        assert list(map(len, await pages(peer, "get_conversation_messages", "messages"))) == [2, 2, 2]


async def test_a_cursor_from_elsewhere_is_refused():
    async with talking(echo) as (_, _, peer):
        await peer.chat()
        foreign = (await peer.ask("get_conversation_messages", limit=1))["nextCursor"]
        await peer.create()
        for cursor in (foreign, "nonsense", AGENT_ID):
            assert await peer.refused("get_conversation_messages", cursor=cursor) == "VALIDATION_ERROR"
            assert await peer.refused("list_conversations", cursor=cursor) == "VALIDATION_ERROR"


async def test_listing_pages_searches_and_leaves_out_the_empty():
    firsts = ["## Apples ", "x" * 100 + " apple pie", "pears", "***"]
    ticks = count(1e9)
    async with (
        kernel.open_kernel(echo, store=":memory:", environment=Environment(now=lambda: next(ticks))) as k,
        kernel.serve(k, token=TOKEN, protocol=PROTOCOL) as server,
        connected(server.url) as peer,
    ):
        await (await k.session("not a conversation")).send("apple")
        for text in firsts:
            await peer.create()
            name = await peer.create()
            await peer.chat(text)
            await peer.chat("apple")

        async def titles(**fields):
            found = await pages(peer, "list_conversations", "conversations", **fields)
            return [[row["title"] for row in page] for page in found]

        long = "x" * 60 + "…"
        assert await titles(limit=2) == [[f"Conversation {name}", "pears"], [long, "Apples"]]
        assert await titles(limit=1, query=" APPLE ") == [[long], ["Apples"]]
        assert await titles(query="plums") == [[]]
        assert await peer.refused("list_conversations", query="x" * 100_000) == "VALIDATION_ERROR"


async def test_withdrawn_access_ends_a_stream():
    withdrawn = trio.Event()

    async def agent(turn):
        await turn.say("open")
        await withdrawn.wait()
        await turn.say("secret")

    def authorize(token):
        return kernel.Principal(token, lambda action, name, owner: not withdrawn.is_set())

    async with serving(agent, authorize=authorize) as (_, url), connected(url, "ann") as peer:
        await peer.create()
        await peer.begin()
        await peer.expect("stream_token")
        withdrawn.set()
        assert (await peer.expect("error"))["error"]["code"] == "NOT_AUTHORIZED"
        await peer.hears_nothing()


async def test_another_principals_conversation_looks_like_none():
    async with (
        serving(echo, authorize=lambda token: token) as (k, url),
        connected(url, "ann") as ann,
        connected(url, "bob") as bob,
    ):
        bob.session = await ann.create(userName="Ann", authContext={"signature": "s"})
        await ann.chat()
        for action in ("get_session", "get_conversation_messages", "send_message", "submit_interaction"):
            assert await bob.refused(action, message="a", interactionId="i") == "SESSION_NOT_FOUND"
        await bob.send("cancel")
        assert (await bob.ask("list_conversations"))["conversations"] == []
        assert await bob.create(conversationId=ann.session) != ann.session
        info = await (await k.session(ann.session)).info()
        assert (info.owner, info.metadata) == ("ann", {"agentId": AGENT_ID, "userName": "Ann"})
        async with connected(url, "ann") as again:
            assert await again.ask("get_session", sessionId=ann.session) == await ann.ask("get_session")
