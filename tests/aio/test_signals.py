"""However an asyncio process is stopped, its turns restart, and repeat nothing."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import environment

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("how", "number"),
    [
        ("asyncio", signal.SIGINT),
        ("handler", signal.SIGTERM),
        pytest.param("uvloop", signal.SIGINT, marks=slow),
        pytest.param("run_until_complete", signal.SIGINT, marks=slow),
        pytest.param("asyncio", signal.SIGTERM, marks=slow),
        pytest.param("exit", signal.SIGTERM, marks=slow),
        pytest.param("asyncio", signal.SIGKILL, marks=slow),
    ],
)
def test_a_signal_leaves_the_turn_to_restart(tmp_path, how, number):
    command = [sys.executable, Path(__file__).with_name("victim.py"), tmp_path / "s.db", how]
    options = {"env": environment(), "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **options) as process:
        try:
            assert [process.stdout.readline(), process.stdout.readline()] == ["charged\n", "waiting\n"]
            process.send_signal(number)
            said, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode and not said
    assert ("KeyboardInterrupt" in errors) == (number == signal.SIGINT)
    assert "ExceptionGroup" not in errors
    again = subprocess.run(command, **options, timeout=60)
    assert (again.stdout, again.stderr) == ("completed done 2\n", "")


@slow
def test_a_second_ctrl_c_that_stops_trios_ticks_does_not_keep_the_program_alive():
    code = """if True:
        import asyncio, kernel

        class Loop(asyncio.SelectorEventLoop):
            armed = False

            def call_soon(self, callback, *args, **options):
                if self.armed and getattr(callback, "__name__", "") == "guest_tick":
                    self.armed = False
                    raise KeyboardInterrupt
                return super().call_soon(callback, *args, **options)

        async def main():
            async with kernel.open_kernel(lambda turn: turn.say("x"), store=":memory:") as k:
                asyncio.get_running_loop().armed = True
                await k.session()

        with asyncio.Runner(loop_factory=Loop) as runner:
            runner.run(main())
    """
    done = subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True, timeout=60)
    assert done.returncode == -signal.SIGINT


@pytest.mark.parametrize(
    ("marker", "then", "said"),
    [("@kernel.on_trio", "pass", b"went on\n"), pytest.param("", "time.sleep(600)", b"", marks=slow)],
)
def test_ctrl_c_waits_for_the_loop_unless_that_is_blocked(marker, then, said):
    code = f"""if True:
        import asyncio, signal, time, kernel

        {marker}
        async def agent(turn):
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
            {then}
            print("went on", flush=True)

        async def main():
            async with kernel.open_kernel(agent, store=":memory:") as k:
                session = await k.session()
                await session.wait(await session.send("go"))

        signal.signal(signal.SIGINT, signal.default_int_handler)
        asyncio.run(main())
    """
    done = subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (-signal.SIGINT, said)
