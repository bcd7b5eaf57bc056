"""SIGKILL under the real SDKs, and a restart."""

import subprocess
import sys
from pathlib import Path

import pytest
import trio

import kernel
from tests.models import victim
from tests.models.providers import Says, chatting, serving
from tests.support import first

PAID, STUCK = ("charge", '{"order": "paid"}'), ("charge", '{"order": "stuck"}')


@pytest.fixture(
    params=["openai", *(pytest.param(d, marks=pytest.mark.slow) for d in ("anthropic", "responses"))]
)
def dialect(request):
    return request.param


async def kill_at(line, mock, directory):
    command = [sys.executable, victim.__file__, mock.dialect, mock.url, str(directory)]
    process = await trio.lowlevel.open_process(command, stdout=subprocess.PIPE)
    try:
        assert (await process.stdout.receive_some()).strip() == line
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
            await process.stdout.aclose()


def restarted(mock, directory):
    return chatting(mock.model(), tools=victim.tools_for(directory), store=directory / "s.db")


async def test_killed_mid_stream(dialect, tmp_path):
    async with serving(dialect, Says("One.", [PAID], "Hmm."), Says("Half", fault="hang")) as mock:
        await kill_at(b"speaking", mock, tmp_path)
        async with restarted(mock, tmp_path) as session:
            turn = await session.wait((await session.snapshot()).turns[0].id)
    assert (turn.status, turn.attempts, turn.text) == ("completed", 2, "One.\n\nDone.")
    assert len(mock.bodies) == 3 and mock.bodies[1] == mock.bodies[2]
    assert (tmp_path / "charges").read_text() == "paid\n"
    assert not turn.usage.complete and turn.usage.output_tokens == 10


async def test_killed_mid_call(dialect, tmp_path):
    async with serving(dialect, Says("", [PAID]), Says("", [STUCK]), Says("", [STUCK])) as mock:
        await kill_at(b"stuck", mock, tmp_path)
        async with restarted(mock, tmp_path) as session:
            opened = await first(session, kernel.AskOpened)
            assert "outcome is unknown" in mock.sent() and "may already have taken effect" in opened.prompt
            await session.answer(opened.ask_id, False)
            turn = await session.wait(opened.turn_id)
    assert [call.status for call in turn.calls] == ["completed", "interrupted", "denied"]
    assert (turn.status, len(mock.bodies)) == ("completed", 4)
    assert (tmp_path / "charges").read_text() == "paid\nstuck\n"


async def test_the_example_carries_on_after_it_is_left_at_an_approval(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "assistant.py"
    async with serving("openai", Says("", [("refund", '{"order": "A-17", "amount": 24}')])) as mock:
        command = [sys.executable, str(example), "openai", "m", mock.url]
        options = {"cwd": tmp_path, "capture_stdout": True, "capture_stderr": True}
        left = await trio.run_process(command, stdin=b"Refund A-17.\n", **options)
        assert b"Run refund" in left.stdout and not left.stderr
        assert b"Done." in (await trio.run_process(command, stdin=b"y\n\n", **options)).stdout
    assert len(mock.bodies) == 2 and "refunded 24 on A-17" in mock.sent()
