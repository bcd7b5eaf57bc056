import pytest

import kernel
from tests.runtime.agents import run
from tests.support import first


async def pwd(turn):
    if turn.input == "wait":
        await turn.confirm("Go on?")
    await turn.say(str(turn.directory))


@pytest.fixture
def root(tmp_path):
    for name in ("root/inside", "root-sibling", "outside"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "root/link").symlink_to(tmp_path / "outside")
    (tmp_path / "root/loop").symlink_to(tmp_path / "root/loop")
    (tmp_path / "root/file").touch()
    return (tmp_path / "root").resolve()


@pytest.mark.parametrize(
    "path", ["/", "{}/../outside", "{}/link", "{}-sibling", "..", "{}/missing", "{}/file", "{}/loop"]
)
async def test_a_refused_directory_is_named_and_changes_nothing(boot, root, path):
    path = path.format(root)
    async with boot(pwd, roots=[root]) as k:
        session = await k.session("s")
        await session.set_directory(root / "inside")
        with pytest.raises(kernel.DirectoryNotAllowed) as caught:
            await session.set_directory(path)
        assert path in str(caught.value)
        assert (caught.value.code, caught.value.recoverable) == ("directory_not_allowed", True)
        assert (await run(session)).text == (await session.snapshot()).directory == str(root / "inside")


async def test_a_turn_keeps_the_directory_that_it_was_accepted_with(boot, root):
    async with boot(pwd, roots=[root]) as k:
        session = await k.session("s")
        await session.send("wait")
        queued = await session.send("go")
        await session.set_directory("inside")
        await session.answer((await first(session, kernel.AskOpened)).ask_id, True)
        assert (await session.wait(queued)).text == str(root)


async def test_a_stored_directory_is_checked_again_when_it_is_used(boot, root):
    async with boot(pwd, roots=[root]) as k:
        session = await k.session("s")
        await session.set_directory("inside")
        (root / "inside").rmdir()
        (root / "inside").symlink_to(root.parent / "outside")
        assert (await run(session)).error.startswith("DirectoryNotAllowed")
