"""The FastAPI example, under uvicorn."""

import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import httpx

from tests.servers import ROOT, environment


@contextmanager
def application(directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "examples.fastapi_app:app", "--app-dir", ROOT]
        command += ["--fd", str(listener.fileno()), "--log-level", "warning"]
        options = {"cwd": directory, "env": environment(), "pass_fds": [listener.fileno()]}
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process,
            httpx.Client(base_url=url, timeout=60, trust_env=False) as client,
        ):
            try:
                yield lambda path, **body: client.post(path, json=body).json()
                process.terminate()
                assert process.communicate(timeout=60)[1] == ""
            finally:
                process.kill()


def test_an_approval_waits_through_a_restart_and_the_refund_is_made_once(tmp_path):
    with application(tmp_path) as post:
        asked = post("/chats/ann", text="A-17", key="first")
        assert asked["status"] == "waiting" and "4200" in asked["text"]
    with application(tmp_path) as post:
        done = {"status": "completed", "text": "Refunded 4200 cents."}
        path = f"/chats/ann/{asked['turn']}/{asked['ask']}"
        assert post(path, approve=True) == post(path, approve=True) == done
        assert post(path, approve=False)["code"] == "stale_ask"
        assert post("/chats/ann", text="A-17", key="first") == done
        assert post("/chats/ann", text="A-17")["text"] == "Nothing is left to refund for A-17."
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        assert db.execute("SELECT cents FROM orders").fetchall() == [(0,)]
