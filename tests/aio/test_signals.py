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
