"""opencode, Claude's adapter and Gemini CLI, each with a home of its own and a model on loopback."""

import json
from contextlib import asynccontextmanager

import pytest
import trio

import kernel
from tests.support import eventually, first

from ..support import doomed_kernel, gone, run
from .model import AFTER, BEFORE, Model

pytestmark = pytest.mark.slow
SLOW_COMMAND = "sh slow.sh"


def opencode(url, home):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "none"},
        "models": {"m": {}},
    }
    config = {"provider": {"mock": provider}, "enabled_providers": ["mock"], "model": "mock/m"}
    off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")
    return ["opencode", "acp"], {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config | {"permission": {"bash": "ask"}}),
        "OPENCODE_PURE": "1",
        "npm_config_offline": "true",
    }


def claude(url, home):
    off = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
    return ["claude-agent-acp"], dict.fromkeys(off, "1") | {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "none",
    }


def gemini(url, home):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
        "telemetry": {"enabled": False},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "tools": {"useRipgrep": False},
    }
    (home / ".gemini").mkdir()
    (home / ".gemini" / "settings.json").write_text(json.dumps(settings))
    return ["gemini", "--acp", "-m", "gemini-2.5-flash"], {
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": "none",
    }


class Rig:
    def __init__(self, settings, programs, folder, model):
        self.model, self.work, home = model, folder / "work", folder / "home"
        self.work.mkdir()
        home.mkdir()
        (self.work / "slow.sh").write_text("echo $$ > pid.part; mv pid.part pid; exec sleep 100")
        (program, *args), env = settings(model.url, home)
        homes = dict.fromkeys(f"XDG_{name}_HOME" for name in ("CACHE", "CONFIG", "DATA", "STATE"))
        self.options = {"command": [str(programs / program), *args], "env": env | homes | {"HOME": str(home)}}

    @asynccontextmanager
    async def session(self):
        agent = kernel.AcpAgent(**self.options)
        async with kernel.open_kernel(agent, store=self.work / "sessions.db", roots=self.work) as k:
            yield await k.session("s")

    async def ask_to_run(self, session, command):
        self.model.command = command
        turn_id = await session.send("Run it.")
        with trio.fail_after(90):
            return turn_id, await first(session, kernel.AskOpened, turn_id=turn_id)

    async def slow_pid(self):
        await eventually((self.work / "pid").exists)
        return int((self.work / "pid").read_text())

    def told_that_it_was_cut_off(self):
        told = self.model.requests[-1].rpartition("you may not remember")[2]
        return SLOW_COMMAND in told and "outcome unknown" in told


@pytest.fixture(params=[opencode, claude, gemini])
def rig(request, programs, tmp_path):
    with Model() as model:
        yield Rig(request.param, programs, tmp_path, model)
        model.shutdown()


def shown(call):
    """Gemini CLI gives a command only as its call's title."""
    return f"{call.name} {call.args}"


async def test_approval_and_denial(rig):
    async with rig.session() as session:
        for name, answer, status in [("yes", True, "completed"), ("no", False, "denied")]:
            turn_id, ask = await rig.ask_to_run(session, f"touch {name}")
            assert f"touch {name}" in ask.prompt and not (rig.work / name).exists()
            assert (await session.snapshot()).turns[-1].calls[0].status == "pending"
            await session.answer(ask.ask_id, answer)
            record = await session.wait(turn_id)
            (call,) = record.calls
            assert (record.status, call.status, (rig.work / name).exists()) == ("completed", status, answer)
            assert f"touch {name}" in shown(call)
            assert record.text == f"{BEFORE}\n\n{AFTER}" or not answer


async def test_stop_while_it_asks_and_while_it_runs(rig):
    async with rig.session() as session:
        turn_id, _ = await rig.ask_to_run(session, "touch never")
        await session.cancel(turn_id)
        assert [call.status for call in (await session.wait(turn_id)).calls] == ["skipped"]

        turn_id, ask = await rig.ask_to_run(session, SLOW_COMMAND)
        await session.answer(ask.ask_id, True)
        pid = await rig.slow_pid()
        await session.cancel(turn_id)
        assert [call.status for call in (await session.wait(turn_id)).calls] == ["interrupted"]
        await gone(pid)
        assert (await run(session, "And now?")).text == AFTER
    assert rig.told_that_it_was_cut_off() and not (rig.work / "never").exists()


async def test_sigkill_while_it_runs(rig):
    rig.model.command = SLOW_COMMAND
    async with doomed_kernel(rig.work, "approved acp", rig.options, "Run it.", "AskSettled") as turn_id:
        pid = await rig.slow_pid()
    await gone(pid)
    async with rig.session() as session:
        record = await session.wait(turn_id)
    assert (record.status, record.attempts, record.text) == ("completed", 2, AFTER)
    assert [call.status for call in record.calls] == ["interrupted"]
    assert SLOW_COMMAND in shown(record.calls[0]) and rig.told_that_it_was_cut_off()
