import os
import signal
import sys

import pytest
import trio

import kernel

from .doomed import process_agent
from .support import alive, doomed_kernel, gone, run

# A child, a grandchild, and an orphan in a session of its own. All ignore SIGTERM.
FAMILY = """
import json, os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    if os.fork() == 0:
        if sys.platform == "linux":
            os.setsid()
        if os.fork():
            os._exit(0)
with open(sys.argv[1], "a") as pipe:
    pipe.write(json.dumps({"pid": os.getpid()}) + "\\n")
time.sleep(200)
"""


def family(reports):
    return [sys.executable, "-S", "-c", FAMILY, reports.path]


async def born(reports):
    return [(await reports.next("pid"))["pid"] for _ in range(3)]


@pytest.fixture
def run_process(tmp_path):
    async def run_process(command, limits=None, **options):
        outcome = []

        async def agent(turn):
            try:
                outcome.append(await turn.run_process(command, **options))
            except kernel.KernelError as error:
                outcome.append(error)

        limits = limits or kernel.Limits()
        async with kernel.open_kernel(agent, store=":memory:", roots=tmp_path, limits=limits) as k:
            assert (await run(await k.session(), "go")).error is None
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    return run_process


async def test_it_runs_in_the_turns_directory_and_gives_both_streams(run_process, tmp_path):
    result = await run_process(["sh", "-c", "pwd; cat >&2; exit 4"], input="é")
    assert result == kernel.ProcessResult(4, f"{tmp_path.resolve()}\n", "é")


async def test_a_string_is_split_but_never_given_to_a_shell(run_process):
    assert (await run_process("echo 'a  b' $HOME; `id` *")).stdout == "a  b $HOME; `id` *\n"


async def test_long_output_keeps_its_start_and_end(run_process):
    result = await run_process("seq 1000000", kernel.Limits(output_bytes=16))
    assert result.stdout == "1\n2\n3\n4\n\n[6,888,880 bytes left out]\n1000000\n"
    assert result.truncated


async def test_large_input_neither_deadlocks_nor_has_to_be_read(run_process):
    assert (await run_process("cat", input=b"\xff" * 500_000)).stdout == "\ufffd" * 500_000
    assert (await run_process("true", input=b"x" * 500_000)).returncode == 0


async def test_a_child_starts_with_ordinary_signals_and_only_three_files(run_process):
    assert (await run_process(["sh", "-c", "yes | head -1"])).stderr == ""
    assert (await run_process(["sh", "-c", "kill 0"])).returncode == -signal.SIGTERM
    assert (await run_process("ls /dev/fd")).stdout.split() == [
        "0",
        "1",
        "2",
        "3",
    ]  # The last is the listing.


async def test_secrets_are_withheld_unless_they_are_passed(run_process, monkeypatch):
    for name in ("TURN_KERNEL_TOKEN", "PGPASSWORD", "OPENAI_API_KEY", "STRIPE", "DATABASE_URL"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("TZ", "UTC")
    seen = (await run_process("env")).stdout
    assert "hunter2" not in seen and "TZ=UTC" in seen
    passed = (await run_process("env", env={"STRIPE": "k", "TZ": None})).stdout
    assert "STRIPE=k" in passed and "TZ=UTC" not in passed


@pytest.mark.parametrize(
    ("command", "options", "error", "words"),
    [
        ("no-such-program", {}, kernel.ProcessFailed, "'no-such-program': No such file"),
        ("/dev/null", {}, kernel.ProcessFailed, "Permission denied"),
        ("sh -c 'echo why >&2; exit 2'", {"check": True}, kernel.ProcessFailed, "status 2\nwhy"),
        ("sleep 200", {"check": True, "timeout": 0}, kernel.ProcessFailed, "timed out"),
        ("", {}, kernel.InvalidInput, "needs a program"),
        ("echo 'open", {}, kernel.InvalidInput, "quotation"),
        (["echo", "\0"], {}, kernel.InvalidInput, "NUL"),
        (["echo", 1], {}, kernel.InvalidInput, "int"),
        ("true", {"env": {"A=B": ""}}, kernel.InvalidInput, "A=B"),
        ("true", {"env": {"A": "\ud800"}}, kernel.InvalidInput, "'A'"),
        ("true", {"timeout": -1}, kernel.InvalidInput, "timeout"),
    ],
)
async def test_errors_name_their_cause(run_process, command, options, error, words):
    with pytest.raises(error, match=words):
        await run_process(command, **options)


async def test_a_timeout_kills_and_keeps_the_output_so_far(run_process, reports, mock_clock, nursery):
    async def jump():
        await reports.next("pid")
        await trio.testing.wait_all_tasks_blocked(0.05)
        mock_clock.jump(10)

    nursery.start_soon(jump)
    script = f"""echo so far; echo '{{"pid": 0}}' > {reports.path}; sleep 200"""
    result = await run_process(["sh", "-c", script], timeout=10)
    assert (result.stdout, result.timed_out, result.returncode) == ("so far\n", True, -signal.SIGKILL)


async def test_what_a_command_leaves_in_the_background_dies_with_it(run_process):
    result = await run_process(["sh", "-c", "sleep 200 & echo $!"])
    assert not alive(int(result.stdout))


async def test_cancel_kills_the_family_even_under_a_shield_and_no_other_starts(reports, tmp_path):
    refusals, done = [], trio.Event()

    async def agent(turn):
        with trio.CancelScope(shield=True):
            for command in (family(reports), "touch late"):
                with pytest.raises(kernel.TurnClosed) as caught:
                    await turn.run_process(command)
                refusals.append(caught.value)
            done.set()

    async with kernel.open_kernel(agent, store=":memory:", roots=tmp_path) as k:
        session = await k.session()
        turn_id = await session.send("go")
        pids = await born(reports)
        await session.cancel(turn_id)
        await gone(*pids)
        await done.wait()
    assert len(refusals) == 2 and not (tmp_path / "late").exists()


async def test_shutdown_leaves_no_process(reports):
    limits = kernel.Limits(drain_seconds=0)
    async with kernel.open_kernel(process_agent(family(reports)), store=":memory:", limits=limits) as k:
        await (await k.session()).send("go")
        pids = await born(reports)
    assert not any(map(alive, pids))


async def test_sigkill_leaves_no_process_and_the_restart_does_not_run_it_again(reports, tmp_path):
    async with doomed_kernel(tmp_path, "process", family(reports), "go", "CallStarted") as turn_id:
        pids = await born(reports)
    await gone(*pids)
    agent = process_agent(family(reports))
    async with kernel.open_kernel(agent, store=tmp_path / "sessions.db", roots=tmp_path) as k:
        record = await (await k.session("s")).wait(turn_id)
    assert [call.status for call in record.calls] == ["interrupted"]
    assert len(reports.all("pid")) == 3


async def test_sigkill_leaves_no_process_even_if_a_fork_of_the_kernel_lives_on(tmp_path):
    os.mkfifo(tmp_path / "fork-now")
    command = ["sh", "-c", "echo $$ > child-pid; : > fork-now; exec sleep 200"]
    async with doomed_kernel(tmp_path, "forking", command, "go", "TextAdded"):
        child, fork = (int((tmp_path / name).read_text()) for name in ("child-pid", "fork-pid"))
    try:
        await gone(child)
    finally:
        os.kill(fork, signal.SIGKILL)


async def test_a_killed_reaper_takes_the_childs_group_with_it(reports):
    command = ["sh", "-c", f"""sleep 200 & echo "{{\\"pids\\": [$PPID, $$, $!]}}" > {reports.path}; wait"""]
    async with kernel.open_kernel(process_agent(command), store=":memory:") as k:
        session = await k.session()
        turn_id = await session.send("go")
        reaper, *pids = (await reports.next("pids"))["pids"]
        await trio.testing.wait_all_tasks_blocked(0.2)
        os.kill(reaper, signal.SIGKILL)
        await gone(*pids)
        assert (await session.wait(turn_id)).status == "completed"


async def test_no_file_descriptor_leaks(run_process):
    await run_process("true")
    before = len(os.listdir("/dev/fd"))
    await run_process("sleep 200", timeout=0)
    with pytest.raises(kernel.ProcessFailed):
        await run_process("no-such-program")
    assert len(os.listdir("/dev/fd")) == before
