import os
import pty
import signal
import subprocess
from contextlib import contextmanager

from tests.servers import ServerProcess, command, environment, run

APP = "tests.cli.app:agent"


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor, self._unread = process, descriptor, b""

    def expect(self, text):
        while text.encode() not in self._unread:
            self._unread += os.read(self._descriptor, 65536)
        self._unread = self._unread.partition(text.encode())[2]

    def type(self, line):
        os.write(self._descriptor, f"{line}\n".encode())


@contextmanager
def chat(server):
    ours, theirs = pty.openpty()
    line, streams = command("chat", server.url), dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(line, cwd=server.directory, env=environment(), **streams) as process:
        os.close(theirs)
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()
            os.close(ours)


def test_a_person_approves_kills_the_server_and_sees_the_turn_finish(tmp_path):
    with ServerProcess(tmp_path) as server, chat(server) as terminal:
        terminal.expect("> ")
        terminal.type("refund, then a question")
        terminal.expect("scripted demo")
        terminal.expect("approve? [y/N]")
        terminal.type("y")
        terminal.expect("refund completed")
        terminal.expect("mood (")
        server.kill()
        terminal.expect("reconnecting")
        server.start()
        terminal.expect("connected again")
        for mood in ("superb", "good"):
            terminal.type(mood)
            terminal.expect("comment (optional)")
            terminal.type("")
            terminal.expect("You said: good" if mood == "good" else "is not one of")
        terminal.expect("> ")
        terminal.type("/quit")
        assert terminal.process.wait() == 0


def test_ctrl_c_stops_the_turn_and_then_leaves(tmp_path):
    with ServerProcess(tmp_path, APP) as server:
        with chat(server) as terminal:
            terminal.expect("> ")
            terminal.type("stuck shield")
            terminal.expect("stuck running")
        with chat(server) as terminal:
            terminal.expect("stuck running")
            terminal.type("where")
            terminal.expect("[queued]")
            terminal.process.send_signal(signal.SIGINT)
            terminal.expect("[cancelled]")
            terminal.expect(f"in {tmp_path.name}")
            terminal.expect("> ")
            terminal.process.send_signal(signal.SIGINT)
            assert terminal.process.wait() == 0


def test_a_script_can_drive_it_and_text_stays_text(tmp_path):
    (tmp_path / "inside").mkdir()
    script = "/cd inside\n/cd /etc\nwhere\napprove\nsure\n\x1b[2Jwiped \u202e\n"
    with ServerProcess(tmp_path, APP) as server:
        done = run("chat", server.url, cwd=tmp_path, input=script)
    assert (done.returncode, done.stderr) == (0, "")
    assert "> /cd /etc\n  ['/etc' is outside the allowed directories]\n> where\nin inside\n" in done.stdout
    assert "gated denied" in done.stdout
    assert "\n\\x1b[2Jwiped \\u202e\n" in done.stdout and "\x1b" not in done.stdout


def test_an_answer_typed_during_a_deploy_is_an_answer(tmp_path):
    with ServerProcess(tmp_path, APP) as server, chat(server) as terminal:
        terminal.expect("> ")
        terminal.type("approve")
        terminal.expect("approve? [y/N]")
        server.stop()
        terminal.expect("reconnecting")
        terminal.type("y")
        server.start()
        terminal.expect("gated completed")
