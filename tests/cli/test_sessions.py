import json
import sqlite3
from contextlib import closing

import pytest
import trio

import kernel
from tests.runtime.agents import echo
from tests.servers import ServerProcess, run
from tests.support import first


@pytest.fixture
def cli(tmp_path):
    async def fill():
        async with kernel.open_kernel(echo, store=tmp_path / "sessions.db") as k:
            for name, text in (("a", "one \x1b\x9b"), ("a", "two"), ("b", "three")):
                session = await k.session(name)
                await session.wait(await session.send(text))

    def cli(*words, status=0, **options):
        done = run(*words, cwd=tmp_path, **options)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr

    trio.run(fill)
    return cli


def test_sessions_are_managed_in_the_store(cli):
    assert "one \\x1b\\x9b" in cli("sessions", "list")
    export = cli("sessions", "export")
    turn_id = next(line for line in map(json.loads, export.splitlines()) if "one" in line.get("input", ""))[
        "turn_id"
    ]
    assert cli("sessions", "fork", "a", turn_id, "--name", "c", "--json")["session"] == "c"
    assert cli("sessions", "delete", "a", "--json") == {"deleted": "a"}
    assert [(info["name"], info["seq"]) for info in cli("sessions", "list", "--json")] == [("c", 4), ("b", 4)]
    assert "no session 'a'" in cli("sessions", "export", "a", status=1)
    assert "imported 2 sessions" in cli("sessions", "import", "-", "--store", "new.db", input=export)
    assert cli("sessions", "export", "--store", "new.db") == export
    spoilt = export.replace('"completed"', '"done"')
    assert "expected one of 'completed'" in cli(
        "sessions", "import", "-", "--store", "b.db", input=spoilt, status=1
    )
    assert "no such file" in cli("sessions", "list", "--store", "typo.db", status=1)


def test_reading_works_beside_a_server_and_writing_goes_through_it(cli, tmp_path):
    with ServerProcess(tmp_path) as server:
        assert cli("check", "--json") == {"ok": True, "sessions": 2, "events": 12, "problems": []}
        assert "by its URL" in cli("sessions", "delete", "a", status=1)
        cli("sessions", "delete", "a", "--url", server.url)
        assert cli("sessions", "export") == cli("sessions", "export", "--url", server.url)
        assert [info["name"] for info in cli("sessions", "list", "--json")] == ["b"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("DELETE FROM log WHERE at = (SELECT min(at) FROM log)", "lacks events"),
        ("UPDATE log SET turn = 'other' WHERE at = (SELECT max(at) FROM log)", "breaks P"),
        ("UPDATE sessions SET open_from = 1", "disagrees"),
    ],
)
def test_check_finds_damage(cli, tmp_path, damage, cause):
    with closing(sqlite3.connect(tmp_path / "sessions.db")) as db:
        db.executescript(damage)
    assert cause in cli("check", status=1)


def test_the_inbox_lists_who_is_waiting(cli, tmp_path):
    async def agent(turn):
        await turn.confirm("Refund?\x1b[2J\nSure?", approver="manager")

    async def fill():
        async with kernel.open_kernel(agent, store=tmp_path / "sessions.db") as k:
            for name in ("ann", "bob"):
                await (session := await k.session(f"{name}'s", principal=name)).send("go")
                await first(session, kernel.AskOpened)

    trio.run(fill)
    assert cli("asks").count("manager   Refund?\\x1b[2J\\nSure?\n") == 2
    assert [ask["session"] for ask in cli("asks", "--owner", "bob", "--limit", "1", "--json")] == ["bob's"]
    assert {info["name"] for info in cli("sessions", "list", "--status", "waiting", "--json")} == {
        "ann's",
        "bob's",
    }


def test_an_export_goes_on_past_a_damaged_session(cli, tmp_path):
    with closing(sqlite3.connect(tmp_path / "sessions.db")) as db:
        db.executescript("DELETE FROM log WHERE at = (SELECT max(at) FROM log)")
    done = run("sessions", "export", cwd=tmp_path)
    assert done.returncode == 1 and "session 'b' was left out" in done.stderr
    assert done.stdout == cli("sessions", "export", "a")
