import os
import signal
import socket
import stat

import pytest

from tests.servers import TOKEN, ServerProcess, run


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["app.py"], "MODULE:NAME"),
        (["nowhere:agent"], "no module 'nowhere'"),
        (["tests.cli.app:missing"], "has no 'missing'"),
        (["tests.cli.app:not_an_agent"], "not an agent"),
        (["tests.cli.app:embedded"], "not an agent"),
        (["broken:agent"], "No module named 'absent' ("),
        (["quitter:agent"], "quitter.py, line 1"),
        (["--store", "no/such/place.db"], "cannot open the store"),
        (["--root", "nowhere"], "is not a directory"),
        (["--port", "99999"], "the port"),
        (["--model", "gpt"], "openai:NAME"),
        (["--tls-cert", "nothing.pem"], "nothing.pem"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_bad_start_is_one_line_that_names_the_cause(tmp_path, words, cause):
    (tmp_path / "broken.py").write_text("import absent")
    (tmp_path / "quitter.py").write_text("raise SystemExit")
    done = run("serve", "--port", 0, *words, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr


def test_a_port_in_use_is_found_before_the_store_is_touched(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run("serve", "--port", taken.getsockname()[1], cwd=tmp_path)
    assert done.returncode == 1 and "in use" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_made_token_is_private_outlasts_a_restart_and_is_found_by_chat(tmp_path):
    with ServerProcess(tmp_path, TURN_KERNEL_TOKEN=None) as server:
        link, kept = server.process.stdout.readline(), tmp_path / "sessions.db-token"
        assert link.split()[-1] == f"http://127.0.0.1:{server.port}/#token={kept.read_text()}"
        assert stat.S_IMODE(kept.stat().st_mode) == 0o600
        assert server.start().process.stdout.readline() == link
        assert run("chat", server.url, cwd=tmp_path, TURN_KERNEL_TOKEN=None).returncode == 0
        refused = run("chat", server.url, cwd=tmp_path, TURN_KERNEL_TOKEN="wrong")
        assert refused.returncode == 1 and "token" in refused.stderr
        assert "locked" in run("serve", "--port", 0, cwd=tmp_path).stderr


def test_the_operators_token_is_in_no_output(tmp_path):
    with ServerProcess(tmp_path, "--log-level", "debug") as server:
        run("chat", server.url, cwd=tmp_path)
        server.stop()
        output = server.process.stdout.read() + server.log
    assert "scripted demo" in output and "connected" in output and TOKEN not in output


def test_a_forked_worker_does_not_keep_the_next_server_out(tmp_path):
    with ServerProcess(tmp_path, "tests.cli.app:agent") as server:
        said = run("chat", server.url, cwd=tmp_path, input="pooled process\n").stdout
        worker = int(said.partition("pid ")[2].split()[0])
        try:
            server.start()
            assert "> hello\nhello" in run("chat", server.url, cwd=tmp_path, input="hello\n").stdout
        finally:
            os.kill(worker, signal.SIGKILL)


def test_a_tools_own_thread_does_not_spoil_a_clean_exit(tmp_path):
    with ServerProcess(tmp_path, "tests.cli.app:agent") as server:
        assert "pid" in run("chat", server.url, cwd=tmp_path, input="pooled thread\n").stdout
        assert (server.stop()[0], server.log) == (0, "")


def test_the_address_comes_before_what_a_restarted_turn_prints(tmp_path):
    with ServerProcess(tmp_path, "tests.cli.app:agent") as server:
        assert "Go on?" in run("chat", server.url, cwd=tmp_path, input="print\n").stdout
        server.start()
        run("chat", server.url, cwd=tmp_path, input="y\n")
        server.stop()
        assert "printed" in server.log + server.process.stdout.read()
