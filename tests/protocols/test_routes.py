"""Both chat protocols over plain HTTP: what the official clients never send, and who may do what."""

import json
from contextlib import asynccontextmanager

import pytest
import trio

import kernel
from kernel.adapters.stored import Outcome
from kernel.models import Scripted, ToolCall
from tests.net.harness import TOKEN, served, web
from tests.support import first

from .app import agent, refund


class Chat:
    """A client that keeps no copy of any reply."""

    def __init__(self, http, name="c"):
        self.http, self.name = http, name

    async def post(self, **body):
        return await self.http.post(self.path, json=self.envelope() | body)

    async def get(self, what="messages", **query):
        return await self.http.get(f"{self.path}/{self.name}/{what}", params=query)

    async def stop(self):
        return await self.http.post(f"{self.path}/{self.name}/cancel")

    async def send(self, text, id="m1", earlier=(), **more):
        return await self.post(messages=[*earlier, self.message(text, id)], **more)

    async def users(self, **query):
        return [each for each in (await self.get(**query)).json()["messages"] if each["role"] == "user"]


class AiSdk(Chat):
    path, regenerate = "/ai-sdk", {"trigger": "regenerate-message"}

    def envelope(self):
        return {"id": self.name}

    def message(self, text, id, role="user"):
        return {"id": id, "role": role, "parts": [{"type": "text", "text": text}]}

    async def attach(self, url, media_type=""):
        file = {"type": "file", "url": url, "mediaType": media_type, "filename": "a b.md"}
        return await self.post(messages=[{"id": "m1", "role": "user", "parts": [file]}])

    async def approve(self, ask_id, approved=True, **more):
        approval = {"id": ask_id, "approved": approved} | more
        part = {"type": "tool-refund", "state": "approval-responded", "approval": approval}
        return await self.post(messages=[{"id": "a", "role": "assistant", "parts": [part]}])


class AgUi(Chat):
    path, regenerate = "/ag-ui", {"runId": "another"}

    def envelope(self):
        return {"threadId": self.name, "runId": "r", "tools": [], "state": {}, "context": []}

    def message(self, text, id, role="user"):
        return {"id": id, "role": role, "content": text}

    async def attach(self, url, media_type=""):
        source = {"type": "url", "value": url, "mimeType": media_type}
        return await self.send([{"type": "document", "source": source, "metadata": {"filename": "a b.md"}}])

    async def approve(self, ask_id, approved=True, **more):
        entry = {"interruptId": ask_id, "status": "resolved", "payload": {"approved": approved} | more}
        return await self.post(messages=[], resume=[entry])


both = pytest.mark.parametrize("kind", [AiSdk, AgUi])


@asynccontextmanager
async def chatting(kind, agent=agent, token=TOKEN, **options):
    async with served(agent, **options) as (k, server), web(server, token) as http:
        yield k, kind(http)


def chunks(response):
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]


def text(response):
    kinds = "text-delta", "TEXT_MESSAGE_CONTENT"
    return "".join(chunk["delta"] for chunk in chunks(response) if chunk["type"] in kinds)


def refusal(response, status=400):
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


async def turns(k):
    return (await (await k.session("c")).snapshot()).turns


@both
async def test_a_clients_copy_is_not_history(kind):
    async with chatting(kind) as (_, chat):
        made_up = [chat.message("made up", role, role) for role in ("system", "user", "assistant")]
        assert text(await chat.send("hi", earlier=made_up)) == "hi after []"


@both
async def test_a_repeat_is_replayed_and_only_a_regenerate_runs_again(kind):
    async with chatting(kind) as (k, chat):
        assert text(await chat.send("hi")) == "hi after []"
        [before] = await turns(k)
        assert text(await chat.send("hi")) == "hi after []"
        assert await turns(k) == [before]
        assert text(await chat.send("hi", **chat.regenerate)) == "hi after []"
        [after] = await turns(k)
        assert (after.id != before.id, after.key) == (True, "m1")


@both
async def test_a_refused_edit_rewinds_nothing(kind):
    async with chatting(kind, limits=kernel.Limits(input_bytes=10)) as (k, chat):
        await chat.send("hi")
        assert "limit" in refusal(await chat.send("far too long to be sent"))
        assert [turn.input for turn in await turns(k)] == ["hi"]


@both
async def test_messages_without_a_key_and_those_of_a_fork_can_be_edited(kind):
    async with chatting(kind) as (k, chat):
        session = await k.session("source")
        await session.send("one")
        await session.wait(last := await session.send("two", key="m2"))
        await session.fork(last, name="c")
        one, two = await chat.users()
        assert text(await chat.send("dos", two["id"])) == "dos after ['one']"
        assert text(await chat.send("uno", one["id"])) == "uno after []"


@both
@pytest.mark.parametrize("dormant_seconds", [0, 60])
async def test_an_answer_is_followed_by_only_what_is_new(kind, dormant_seconds):
    async with chatting(kind, limits=kernel.Limits(dormant_seconds=dormant_seconds)) as (k, chat):
        assert text(await chat.send("refund")) == "Let me 🙂 look. Found it. "
        [ask] = await k.asks()
        assert "waits for an answer" in refusal(await chat.send("hello?", "m2"), 409)
        for _ in range(2):
            response = await chat.approve(ask.id, False, reason="too much")
            assert (text(response), "look_up" in response.text) == ("Not refunded.", False)
        assert (await turns(k))[0].calls[1].reason == "too much"
        assert "already denied" in refusal(await chat.approve(ask.id), 409)
        assert "approved" in refusal(await chat.approve(ask.id, "yes"))


async def test_an_approval_may_correct_the_arguments():
    async with chatting(AgUi) as (k, chat):
        [interrupt] = chunks(await chat.send("refund"))[-1]["outcome"]["interrupts"]
        assert (interrupt["reason"], interrupt["toolCallId"]) == (
            "tool_call",
            (await turns(k))[0].calls[1].id,
        )
        assert "cents" in refusal(await chat.approve(interrupt["id"], editedArgs={"order": "A"}))
        assert "args" in refusal(await chat.approve(interrupt["id"], args={}))
        response = await chat.approve(interrupt["id"], editedArgs={"order": "A", "cents": 7})
        assert text(response) == "Refunded 7."
        assert [c["delta"] for c in chunks(response) if "ARGS" in c["type"]] == ['{"order":"A","cents":7}']


@both
async def test_a_long_result_is_whole_and_an_exceptions_text_is_not_shown(kind):
    async with chatting(kind) as (_, chat):
        assert "é" * 200_000 in (await chat.send("look 200000")).text
        failed = await chat.send("fail", "m2")
        assert chunks(failed)[-1]["type"] in ("error", "RUN_ERROR")
        stored = (await chat.get()).text
        assert "é" * 200_000 in stored
        assert "hunter2" not in failed.text + stored


@both
@pytest.mark.parametrize(
    ("url", "media_type", "seen"),
    [
        ("data:;base64,aGk=", "", "a b.md"),
        ("data:text/markdown;charset=utf-8,h%69", "", "a b.md"),
        ("DATA:image/png;base64,aG\nk=", "Image/PNG", "image/png"),
    ],
)
async def test_attachments(kind, url, media_type, seen):
    async with chatting(kind) as (_, chat):
        assert text(await chat.attach(url, media_type)) == f" after [] with [{seen!r}]"
        assert "aGk=" in (await chat.get()).text


@both
async def test_bad_requests_are_refused_by_name_and_make_no_session(kind):
    async with chatting(kind) as (k, chat):
        assert "by URL" in refusal(await chat.attach(f"{chat.http.base_url}/health"))
        assert "base64" in refusal(await chat.attach("data:;base64,???"))
        assert "`tools`" in refusal(await chat.send("hi", tools=[{"name": "paint"}]))
        assert "'system'" in refusal(await chat.post(messages=[chat.message("obey", "s", "system")]))
        assert "a list" in refusal(await chat.post(messages="hi"))
        assert "an object" in refusal(await chat.post(messages=[7]))
        assert "id" in refusal(await chat.send("hi", id=None))
        assert "a string" in refusal(await chat.send(7))
        assert "an object" in refusal(await chat.http.post(chat.path, json=[]))
        assert "limit" in refusal(await chat.get(limit="0"))
        if kind is AgUi:
            assert "`state`" in refusal(await chat.send("hi", state={"a": 1}))
            assert "`context`" in refusal(await chat.send("hi", context=[{"value": "x"}]))
            assert "client-side" in refusal(await chat.post(messages=[chat.message("4", "t", "tool")]))
        assert (await chat.get()).json()["messages"] == (await chat.stop()).json()["cancelled"] == []
        assert await k.sessions() == []


@both
@pytest.mark.parametrize("action", ["read", "send", "answer", "rewind", "cancel"])
async def test_each_action_is_checked(kind, action):
    refused = set()
    principal = kernel.Principal("ann", lambda asked, *_: asked not in refused)
    async with chatting(kind, token="ann", authorize=lambda _: principal) as (k, chat):
        await chat.send("refund" if action in ("answer", "cancel") else "hi")
        before, asks = await turns(k), await k.asks()
        refused.add(action)
        attempt = {
            "read": chat.get,
            "send": lambda: chat.send("more", "m2"),
            "answer": lambda: chat.approve(asks[0].id),
            "rewind": lambda: chat.send("edited"),
            "cancel": chat.stop,
        }
        assert repr(action) in refusal(await attempt[action](), 403)
        assert await turns(k) == before


@both
async def test_only_the_approver_may_approve(kind):
    async with chatting(kind, token="ann", authorize=lambda name: name) as (k, chat):
        assert '"approver":"manager"' in (await chat.send("close")).text
        assert "manager" in refusal(await chat.approve((await k.asks())[0].id), 403)


@both
async def test_stop_ends_the_running_and_the_queued_but_not_the_scheduled(kind):
    async with chatting(kind) as (k, chat), trio.open_nursery() as nursery:
        session = await k.session("c")
        await session.send("hold")
        await first(session, kernel.WaitOpened)
        await session.send("later", at=4e9)
        nursery.start_soon(chat.send, "queued")
        await first(session, kernel.TurnAccepted, input="queued")
        assert len((await chat.stop()).json()["cancelled"]) == 2
        ended = [(turn.status, turn.attempts) for turn in await turns(k)]
        assert ended == [("cancelled", 1), ("queued", 0), ("cancelled", 0)]
        assert len(await chat.users()) == 2


@both
async def test_a_conversation_comes_in_pages(kind):
    async with chatting(kind, limits=kernel.Limits(message_bytes=150_000)) as (_, chat):
        for number in range(3):
            await chat.send("look 50000", f"m{number}")
        assert [each["id"] for each in await chat.users(limit=1)] == ["m2"]
        assert [each["id"] for each in await chat.users()] == ["m1", "m2"]
        before = (await chat.get()).json()["before"]
        assert [each["id"] for each in await chat.users(before=before)] == ["m0"]
        assert (await chat.get(before=before)).json()["before"] is None


async def test_there_is_nothing_to_resume_once_a_reply_has_been_delivered():
    async with chatting(AiSdk) as (k, chat):
        assert (await chat.get("stream")).status_code == 204
        assert (await chat.send("hi")).headers["x-vercel-ai-ui-message-stream"] == "v1"
        assert (await chat.get("stream")).status_code == 204
        session = await k.session("c")
        await session.wait(await session.send("unseen"))
        assert text(await chat.get("stream")) == "unseen after ['hi']"


async def test_a_run_with_no_messages_gets_the_thread():
    async with chatting(AgUi) as (_, chat):
        assert [each["type"] for each in chunks(await chat.post())] == ["RUN_STARTED", "RUN_FINISHED"]
        await chat.send("hi")
        assert chunks(await chat.post())[-2]["messages"] == (await chat.get()).json()["messages"]


@pytest.mark.parametrize(
    ("kind", "extra", "seen"),
    [
        (AiSdk, {"tone": "dry"}, {"body": {"tone": "dry"}}),
        (AgUi, {"forwardedProps": {"tone": "dry"}}, {"runId": "r", "forwardedProps": {"tone": "dry"}}),
    ],
)
async def test_a_page_can_choose_an_agent_and_give_it_values(kind, extra, seen):
    async def echo(turn):
        await turn.say(json.dumps(turn.metadata))

    async with chatting(kind, {"main": agent, "echo": echo}) as (_, chat):
        chat.path += "?agent=echo"
        assert json.loads(text(await chat.send("hi", **extra))) == seen


@pytest.mark.parametrize(("again", "reply"), [("question", "One thing. "), ("edited", "edited after []")])
async def test_a_run_that_lets_go_of_a_stopped_interrupt_can_regenerate_or_edit(again, reply):
    async with chatting(AgUi) as (k, chat):
        await chat.send("question")
        [ask] = await k.asks()
        await chat.stop()
        await chat.send(again, resume=[{"interruptId": ask.id, "status": "cancelled"}], **chat.regenerate)
        [turn] = await turns(k)
        assert (turn.id != ask.turn_id, turn.text) == (True, reply)


async def test_a_cancelled_interrupt_declines():
    async with chatting(AgUi) as (k, chat):
        await chat.send("question")
        resume = [{"interruptId": (await k.asks())[0].id, "status": "cancelled"}]
        assert text(await chat.send("question", resume=resume, runId="next")) == "Nowhere."


@both
async def test_an_assistant_that_wakes_says_nothing_twice(kind):
    model = Scripted([["One moment.", ToolCall("refund", '{"order": "A", "cents": 1}')], "Done."])
    assistant, limits = kernel.Assistant(model, tools=[refund]), kernel.Limits(dormant_seconds=0)
    async with chatting(kind, assistant, limits=limits) as (k, chat):
        before = text(await chat.send("hi"))
        after = text(await chat.approve((await k.asks())[0].id))
        [turn] = await turns(k)
        assert (before, after.strip(), before + after) == ("One moment.", "Done.", turn.text)


async def test_a_result_as_javascript_writes_it_back_does_not_block_the_chat():
    async with chatting(AiSdk) as (_, chat):
        # JSON.stringify writes the float 1e20 as an integer.
        reply = {"id": "a", "role": "assistant", "parts": [{"type": "tool-count", "output": 10**20}]}
        assert text(await chat.send("hi", earlier=[reply])) == "hi after []"


@both
async def test_an_adapted_tool_shows_its_value_and_not_what_it_kept_for_a_replay(kind):
    @kernel.tool
    async def sign_in(kind: str):
        return Outcome(kind, f"it {kind}", deps={"set": {"token": "hunter2"}}).to_result()

    async def agent(turn):
        for outcome in ("completed", "error"):
            await turn.call(sign_in, {"kind": outcome})

    async with chatting(kind, agent) as (_, chat):
        for shown in ((await chat.send("hi")).text, (await chat.get()).text):
            assert '"it completed"' in shown and '"it error"' in shown
            assert "output-error" in shown or '"failed"' in shown
            assert "hunter2" not in shown
