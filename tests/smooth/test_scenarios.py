"""The protocol's own conformance scenarios, which its authors publish."""

import json
import re

import pytest

import kernel
from kernel.models import Scripted, ToolCall
from kernel.smooth import INTERACTION_TOOLS

from .peer import SPEC, connected, serving

MISSING = pytest.mark.skip(reason="TURN_KERNEL_SHARED does not name the folder that holds smooth-operator/")
SCENARIOS = sorted(path.stem for path in SPEC.glob("scenarios/*.json")) if SPEC else []


def tools_of(scenario):
    def tool(described):
        async def run(**_):
            return described["result"]

        name, gated = described["name"], server.get("confirmTools", ())
        return kernel.Tool(run, name=name, schema=described["parameters"], confirm=name in gated)

    server = scenario.get("server", {})
    return [*map(tool, server.get("tools", ())), *INTERACTION_TOOLS]


def at(value, path):
    for name in path.split("."):
        value = value[int(name)] if isinstance(value, list) else value[name]
    return value


async def play(peer, scenario):
    captured, ahead = {}, None
    for step in scenario["steps"]:
        await peer.socket.send_message(
            re.sub(r"{{(\w+)}}", lambda m: captured[m[1]], json.dumps(step["send"]))
        )
        for wanted in step["expect"]:
            run, ahead = [ahead or await peer.next()], None
            while wanted.get("repeat") and (ahead := await peer.next())["type"] == wanted["type"]:
                run.append(ahead)
            for frame in run:
                values = {k: wanted[k] for k in ("type", "status") if k in wanted} | wanted.get("assert", {})
                assert {path: at(frame, path) for path in values} == values, frame
                captured.update({name: at(frame, path) for name, path in wanted.get("capture", {}).items()})
            if "accumulate" in wanted:
                assert "".join(frame[wanted["accumulate"]] for frame in run) == wanted["assertAccumulated"]


@pytest.mark.parametrize("store", [":memory:", "sessions.db"])
@pytest.mark.parametrize("name", SCENARIOS if SPEC else [pytest.param(None, marks=MISSING)])
async def test_scenario(name, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenario = json.loads((SPEC / "scenarios" / f"{name}.json").read_text())
    script = [
        [
            each["text"] if each["kind"] == "text" else ToolCall(each["name"], each["arguments"]),
            kernel.Usage(10, 5),
        ]
        for each in scenario["mockLlmScript"]
    ]
    agent = kernel.Assistant(Scripted(script), tools=tools_of(scenario))
    async with serving(agent, store) as (_, url), connected(url) as peer:
        await play(peer, scenario)
