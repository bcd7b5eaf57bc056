"""`turn-kernel serve --protocol smooth` as a real process: under the published client, and killed."""

import asyncio
import itertools
import signal

import pytest
from smooth_operator import SmoothAgentClient

import kernel
from tests.servers import TOKEN, ServerProcess

from .peer import AGENT_ID, connected, inner


@pytest.fixture
def server(tmp_path):
    with ServerProcess(tmp_path, "tests.smooth.app:agent", "--protocol", "smooth") as server:
        yield server


async def use_published_client(url):
    client = SmoothAgentClient(f"{url}/ws", token=TOKEN)
    await client.connect()
    assert await client.ping()
    # Its public method has no way to declare a capability.
    create = {"action": "create_conversation_session", "agentId": AGENT_ID, "supports": ["identity_form"]}
    id = (await client._request(create)).data["sessionId"]
    assert str((await client.create_conversation_session(agent_id=AGENT_ID)).session_id) != id
    assert str((await client.get_session(session_id=id)).agent_id) == AGENT_ID

    async def converse(message):
        turn, text = client.send_message(session_id=id, message=message), ""
        ids = {"session_id": id, "request_id": turn.request_id}
        async for event in turn:
            if event.type == "stream_token":
                text += event.token
            elif event.type == "write_confirmation_required":
                client.confirm_tool_action(**ids, approved=True)
            elif event.type in ("interaction_required", "interaction_invalid"):
                email = "a@B.c" if event.type == "interaction_invalid" else "no"
                client.submit_interaction(
                    **ids, interaction_id=event.data.data.interaction_id, values={"email": email}
                )
            elif message == "hang" and event.type == "immediate_response":
                turn.cancel()
        return (await turn).status, text

    assert await converse("hi") == (200, "Hello, you.")
    assert await converse("refund") == (200, "One moment. refunded")
    assert '"a@b.c"' in (await converse("email"))[1]
    assert await converse("hang") == (499, "")
    newer = await client.get_messages(session_id=id, limit=4)
    older = await client.get_messages(session_id=id, before=newer.next_cursor)
    texts = [message.content.text for message in itertools.chain(newer.messages, older.messages)]
    assert (
        texts[2:] == ["email", "One moment. refunded", "refund", "Hello, you.", "hi"] and texts[0] == "hang"
    )
    (row,) = (await client.list_conversations()).conversations
    assert (row.conversation_id, row.title, row.message_count) == (id, "hi", 7)
    await client.disconnect()


def test_the_published_client(server):
    asyncio.run(use_published_client(server.url))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_restart_strands_nothing(server, number):
    names, shown = {}, {}
    for message, prompt in (("refund", "write_confirmation_required"), ("email", "interaction_required")):
        async with connected(server.url, TOKEN) as peer:
            names[message] = await peer.create(supports=["identity_form"])
            await peer.begin(message, requestId=message)
            shown[message] = (await peer.until(prompt))[-1]
    async with connected(server.url, TOKEN) as peer:
        names["hang"] = await peer.create()
        await peer.begin("hang")
    server.stop(number)
    (server.directory / "go").touch()
    server.start()

    async with connected(server.url, TOKEN) as peer:
        for message, before in shown.items():
            await peer.create(conversationId=names[message])
            *said, again = await peer.until(before["type"])
            assert again["data"] == before["data"]
            assert "".join(frame["token"] for frame in said) == "One moment. "
            if message == "refund":
                await peer.send("confirm_tool_action", approved=True)
            else:
                await peer.send(
                    "submit_interaction", interactionId=inner(before)["interactionId"], declined=True
                )
            streamed, reply = await peer.finish()
            assert reply == "One moment. " + streamed
        async with kernel.connect(server.url, token=TOKEN) as k:
            session = await k.session(names["hang"])
            await session.wait((await session.snapshot()).turns[0].id)
        await peer.create(conversationId=names["hang"])
        assert (await peer.ask("get_conversation_messages"))["messages"][0]["content"][
            "text"
        ] == "Hello, you."
    assert (server.directory / "refunds").read_text() == "x"
