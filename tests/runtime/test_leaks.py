"""What must stay on the server, and what one turn must not use up."""

import re
import threading

import pytest
import trio

import kernel
from tests.runtime.agents import raised, run
from tests.support import first


@pytest.mark.parametrize("show", [False, True])
async def test_an_unexpected_errors_text_goes_only_to_the_log(boot, caplog, show):
    def fetch():
        raise ConnectionError("https://example.com/?key=SECRET")

    def refuse():
        raise kernel.ToolFailed("no such order")

    async def agent(turn):
        for function in (fetch, refuse):
            try:
                await turn.call(kernel.Tool(function))
            except kernel.ToolFailed as error:
                await turn.say(str(error))
        await raised(turn.ask("Which?", {"type": "integer"}, check=lambda value: value and fetch()))
        await turn.step("fetch", fetch)

    lines = []
    async with boot(agent, show_errors=show) as k:
        session = await k.session("s")
        turn_id = await session.send("go")
        ask = await first(session, kernel.AskOpened)
        with pytest.raises(kernel.InvalidAnswer) as refused:
            await session.answer(ask.ask_id, 1)
        await session.answer(ask.ask_id, 0)
        record = await session.wait(turn_id)
        await session.export(lines.append)
    shown = [record.error, record.text, str(refused.value), "".join(lines)]
    assert all("ConnectionError" in text and ("SECRET" in text) == show for text in shown)
    assert "no such order" in record.text
    logged = [entry for entry in caplog.records if entry.levelname == "ERROR" and "SECRET" in entry.exc_text]
    assert len(logged) == 3
    assert show or re.search(r"error (\w+)", record.error)[1] in logged[-1].getMessage()


@pytest.mark.parametrize(
    ("root", "allowed"), [(".", False), ("data", False), ("link", False), ("work", True)]
)
async def test_a_principals_turn_never_gets_a_directory_that_holds_the_store(tmp_path, root, allowed):
    async def agent(turn):
        return str(turn.directory)

    for name in ("data", "work"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "data")
    async with kernel.open_kernel(agent, store=tmp_path / "data/s.db", roots=[tmp_path / root]) as k:
        assert (await run(await k.session())).status == "completed"
        record = await run(await k.session(principal="ann"))
    assert record.status == "completed" if allowed else "roots" in record.error


async def test_synchronous_tools_wait_for_one_of_the_kernels_threads():
    inside, most, crowded = [], [], threading.Barrier(3, timeout=60)

    @kernel.tool
    def work() -> None:
        inside.append(None)
        most.append(len(inside))
        crowded.wait()
        inside.pop()

    async def one():
        assert (await run(await k.session())).status == "completed"

    limits = kernel.Limits(threads=3)
    async with (
        kernel.open_kernel(lambda turn: turn.call(work), store=":memory:", limits=limits) as k,
        trio.open_nursery() as nursery,
    ):
        for _ in range(30):
            nursery.start_soon(one)
    assert max(most) == 3
