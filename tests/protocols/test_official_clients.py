"""`@ag-ui/client` and `ai`, against both hosts. At the end, each client's messages are the store's."""

import json
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import trio

from tests.servers import TOKEN, MountedProcess, ServerProcess
from tests.support import eventually, require

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
AGENT = "tests.protocols.app:agent"


@pytest.fixture(scope="module")
def node():
    require(shutil.which("node") and (HERE / "node_modules/ai").exists(), "Node with the chat clients")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["node", HERE / "clients.mjs"], **pipes) as process:
        yield process


@pytest.fixture(scope="module", params=["serve", "uvicorn"])
def server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    own = request.param == "serve"
    with (
        ServerProcess(directory, AGENT, "--store", "sessions.db") if own else MountedProcess(directory, AGENT)
    ) as process:
        yield process


class Client:
    def __init__(self, node, server, protocol, chat):
        self.node, self.server, self.protocol, self.chat = node, server, protocol, chat
        self.reload()

    def __getattr__(self, method):
        def call(*words):
            print(json.dumps([method, *words]), file=self.node.stdin, flush=True)
            reply = json.loads(self.node.stdout.readline())
            assert "error" not in reply, reply["error"]
            assert not [each for each in reply["warnings"] if "cancel HTTP response" not in each]
            return reply["value"]

        return call

    def reload(self):
        self.open(self.protocol, f"{self.server.http_url}/{self.protocol}", self.chat, TOKEN)

    def rpc(self, method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"session": self.chat} | params}
        headers = {"Authorization": f"Bearer {TOKEN}"}
        url = f"{self.server.http_url}/rpc"
        return httpx.post(url, json=body, headers=headers, trust_env=False, verify=False).json()["result"]

    def turns(self):
        return self.rpc("snapshot")["turns"]

    def agrees(self, text, asks=0, error=None):
        state = self.rest()
        assert (state["text"], state["asks"]) == (text, asks), state
        assert state["error"] is None if error is None else error in state["error"]
        assert comparable(state["messages"]) == comparable(self.stored()["messages"])
        if not asks:
            assert text == "".join(turn.get("text", "") for turn in self.turns())


def comparable(messages):
    """No chunk tells the AI SDK's client of an approval that it did not give itself, so that is left out."""
    for message in messages:
        for part in message.get("parts", ()):
            if part.get("state", "").startswith("output"):
                part.pop("approval", None)
    return messages


@pytest.fixture(params=["ai-sdk", "ag-ui"])
def client(request, node, server):
    return Client(node, server, request.param, f"a chat/{request.node.name}")


@pytest.mark.parametrize(("approved", "ending"), [(True, "Refunded 4200."), (False, "Not refunded.")])
def test_an_approval(client, approved, ending):
    client.send("refund")
    client.agrees("Let me 🙂 look. Found it. ", asks=1)
    client.answer(approved)
    client.agrees(f"Let me 🙂 look. Found it. {ending}")


def test_approvals_that_open_together(client):
    client.send("several")
    client.agrees("", asks=2)
    client.answer(True, False)
    client.agrees("completed completed denied")


def test_an_approval_inside_a_sub_agent(client):
    client.send("delegate")
    client.agrees("", asks=1)
    client.answer(True)
    client.agrees("the clerk did it")


def test_a_question_and_a_confirmation_with_a_reload_between(client):
    client.send("question")
    client.agrees("One thing. ", asks=1)
    client.answer({"city": "Oslo"})
    client.agrees("One thing. To Oslo. ", asks=1)
    client.reload()
    client.answer(True)
    client.agrees("One thing. To Oslo. Sent.")


def test_stop(client):
    client.send("hold")
    client.sees("Before.")
    client.stop()
    client.agrees("Before. ")
    assert client.turns()[0]["status"] == "cancelled"


def test_stop_at_an_approval(client):
    client.send("refund")
    client.rest()
    client.stop()
    client.rejoin()
    client.agrees("Let me 🙂 look. Found it. ")
    client.send("next")
    client.agrees("Let me 🙂 look. Found it. next after ['refund']")


@pytest.mark.parametrize("ends_unseen", [False, True])
def test_a_dropped_stream(client, ends_unseen):
    client.send("hold")
    client.sees("Before.")
    client.drop()
    assert client.rest()["error"]
    if not ends_unseen:
        client.rejoin()
    client.rpc("signal", name="go")
    if ends_unseen:
        client.rpc("wait", turn_id=client.turns()[0]["id"])
        client.rejoin()
    client.agrees("Before. After.")


def test_regenerate_and_edit(client):
    for text in ("one", "two"):
        client.send(text)
        client.rest()
    before = client.turns()
    client.regenerate()
    client.agrees("one after []two after ['one']")
    assert [turn["id"] == old["id"] for turn, old in zip(client.turns(), before, strict=True)] == [
        True,
        False,
    ]
    client.edit(0, "uno")
    client.agrees("uno after []")


def test_an_attachment_a_notice_a_long_result_and_a_failure(client):
    client.send("read", "data:text/plain;base64,aGk=")
    client.agrees(text := "read after [] with ['a.txt']")
    for message in ("notice", "look 100000"):
        client.send(message)
        client.agrees(text)
    client.send("fail")
    client.agrees(text + "Trying. ", error="RuntimeError")


@pytest.mark.parametrize("ending", ["42.", "5."])
def test_a_model_that_retries(client, ending):
    client.send(f"retry {ending}")
    client.sees("It is 4")
    client.rpc("signal", name="go")
    if (client.protocol, ending) == ("ai-sdk", "5."):  # Its stream can take nothing back, and says so.
        state = client.rest()
        assert state["text"] == "Sure. It is 4It is 5."
        assert state["messages"][-1]["metadata"]["stale"]
        client.rejoin()
    client.agrees(f"Sure. It is {ending}")


@pytest.mark.parametrize("ending", ["half and half.", "something else."])
def test_sigkill_in_mid_text(client, server, ending):
    client.send(f"crash {ending.replace(' ', '_')}")
    client.sees("And half")
    server.kill()
    assert client.rest()["error"]
    server.start()
    client.rejoin()
    client.agrees(f"First this. Then that. And {ending.replace(' ', '_')}")


def test_sigkill_at_an_approval(client, server):
    client.send("refund")
    client.rest()
    server.start()
    client.answer(True)
    client.agrees("Let me 🙂 look. Found it. Refunded 4200.")
    assert [call["status"] for call in client.turns()[0]["calls"]] == ["completed", "completed"]


def test_sigkill_in_a_call_whose_repeat_needs_approval(client, server):
    client.send("charge")
    client.sees_a_call()
    mark = server.directory / f"charged-{client.turns()[0]['id']}"
    trio.run(eventually, mark.exists)
    server.start()
    client.rest()
    client.rejoin()
    client.agrees("", asks=1)
    assert "may already have taken effect" in json.dumps(client.stored())
    client.answer(True)
    client.agrees("charged")


def test_a_call_that_something_else_runs_and_changes(client):
    client.send("external")
    client.agrees("", asks=1)
    client.answer(False)
    client.agrees("")


def test_reconnecting_after_someone_else_has_answered(client):
    client.send("refund")
    client.rest()
    client.rpc("answer", ask_id=client.rpc("snapshot")["asks"][0]["id"], value=True)
    client.answer(False)
    assert "already approved" in client.rest()["error"]
    client.reconnect()
    client.agrees("Let me 🙂 look. Found it. Refunded 4200.")


def test_a_snapshot_puts_turns_that_the_client_missed_in_their_place(node, server):
    client = Client(node, server, "ag-ui", "missed")
    client.rpc("open")
    client.rpc("wait", turn_id=client.rpc("send", text="first")["turn_id"])
    client.send("retry 5.")
    client.sees("It is 4")
    client.rpc("signal", name="go")
    client.agrees("first after []Sure. It is 5.")
