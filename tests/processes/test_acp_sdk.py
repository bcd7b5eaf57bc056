"""The ACP SDK's own example agent, and its schema."""

import json
import os
import shutil
from pathlib import Path

import jsonschema
import pytest

import kernel
from tests.support import first, require

from .support import HERE, doomed_kernel, gone, run
from .test_acp import HELLO, scripted

SDK = Path(os.environ.get("TURN_KERNEL_ACP_SDK", HERE / "node_modules/@agentclientprotocol/sdk"))
# The example agent pauses for a second between steps.
HURRY = "data:text/javascript,const wait = setTimeout; globalThis.setTimeout = (fn, ms) => wait(fn, ms / 20)"
DEFINITIONS = {
    "initialize": "InitializeRequest",
    "session/new": "NewSessionRequest",
    "session/load": "LoadSessionRequest",
    "session/resume": "ResumeSessionRequest",
    "session/prompt": "PromptRequest",
    "session/cancel": "CancelNotification",
    None: "RequestPermissionResponse",
}


@pytest.fixture
def sdk():
    require(
        SDK.is_dir() and shutil.which("node"),
        "Node.js with @agentclientprotocol/sdk (named by TURN_KERNEL_ACP_SDK)",
    )
    return SDK


@pytest.fixture
def example(sdk, reports):
    script = 'echo "{\\"pid\\": $$}" > "$0"; exec node --import "$2" "$1"'
    return ["sh", "-c", script, reports.path, str(sdk / "dist/examples/agent.js"), HURRY]


async def test_the_example_agent_through_cancel_and_approval(example):
    async with kernel.open_kernel(kernel.AcpAgent(example), store=":memory:") as k:
        session = await k.session()
        stopped = await session.send("Tidy up")
        await first(session, kernel.AskOpened)
        turn_id = await session.send("Go on", if_busy="interrupt")
        await session.answer((await first(session, kernel.AskOpened, turn_id=turn_id)).ask_id, True)
        before, record = await session.wait(stopped), await session.wait(turn_id)
    assert (before.status, [call.status for call in before.calls]) == ("cancelled", ["completed", "skipped"])
    assert record.status == "completed"
    assert record.text.count("I'll help you") == 1 and record.text.endswith("The changes have been applied.")
    assert [(call.name, call.status, call.result) for call in record.calls] == [
        ("Reading project files", "completed", "# My Project\n\nThis is a sample project..."),
        (
            "Modifying critical configuration file",
            "completed",
            {"success": True, "message": "Configuration updated"},
        ),
    ]


async def test_the_example_agent_through_sigkill_and_denial(example, reports, tmp_path):
    async with doomed_kernel(tmp_path, "acp", example, "Tidy up", "AskOpened") as turn_id:
        pid = (await reports.next("pid"))["pid"]
    await gone(pid)
    async with kernel.open_kernel(
        kernel.AcpAgent(example), store=tmp_path / "sessions.db", roots=tmp_path
    ) as k:
        session = await k.session("s")
        await session.answer((await first(session, kernel.AskOpened, call_id=f"{turn_id}.4")).ask_id, False)
        record = await session.wait(turn_id)
    assert (record.status, record.attempts) == ("completed", 2)
    assert [call.status for call in record.calls] == ["completed", "skipped", "completed", "denied"]
    assert record.text.endswith("I'll skip the configuration update.")


async def test_every_message_that_the_kernel_sends_fits_the_schema(sdk, reports):
    for trait in ("load", "resume"):
        async with kernel.open_kernel(
            kernel.AcpAgent(scripted(reports, trait, "image")), store=":memory:"
        ) as k:
            session = await k.session()
            turn_id = await session.send("ask('a'); choice(); ask('b'); read(); read(); end()")
            await session.answer((await first(session, kernel.AskOpened)).ask_id, True)
            await first(session, kernel.AskOpened, call_id=f"{turn_id}.2")
            await run(session, HELLO, if_busy="interrupt", images=[kernel.Image("image/png", b"png")])
    definitions = json.loads((sdk / "schema/schema.json").read_text())["$defs"]
    messages = reports.all("jsonrpc")
    assert {message.get("method") for message in messages} == set(DEFINITIONS)
    for message in messages:
        schema = {"$defs": definitions, "$ref": f"#/$defs/{DEFINITIONS[message.get('method')]}"}
        jsonschema.Draft202012Validator(schema).validate(message.get("params", message.get("result")))
