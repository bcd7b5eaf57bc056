"""Real processes: signals with streams open, the guide's conversation in curl, and nginx in front."""

import json
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import httpx
import pytest

import kernel
from tests.net.harness import request
from tests.servers import ROOT, TOKEN, MountedProcess, ServerProcess, environment
from tests.support import require

DEMO = "kernel.cli.demo:agent"
HOSTS = {
    "trio": ServerProcess,
    "asyncio": lambda directory, agent: ServerProcess(directory, agent, "--asyncio"),
    "uvicorn": MountedProcess,
    "hypercorn": partial(MountedProcess, host="hypercorn"),
}


def client_of(url, **options):
    return httpx.Client(
        base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=60, **options
    )


def call(client, method, **params):
    return client.post("/rpc", json=request(1, method, session="s", **params)).json()["result"]


def until(lines, kind):
    events = (json.loads(line[6:]) for line in lines if line.startswith("data: "))
    return next(event for event in events if event["type"] == kind)


@pytest.mark.parametrize(
    ("host", "number"),
    [
        ("uvicorn", signal.SIGTERM),
        ("asyncio", signal.SIGINT),
        *(
            pytest.param(host, number, marks=pytest.mark.slow)
            for host, number in [
                ("uvicorn", signal.SIGINT),
                ("asyncio", signal.SIGTERM),
                ("trio", signal.SIGTERM),
                ("hypercorn", signal.SIGTERM),
            ]
        ),
    ],
)
def test_a_signal_with_a_stream_open_drains_and_leaves_the_turn_to_restart(tmp_path, host, number):
    with HOSTS[host](tmp_path, DEMO) as server, client_of(server.http_url) as client:
        call(client, "open")
        call(client, "send", text="slow")
        with client.stream("GET", "/sessions/s/events") as response:
            lines = response.iter_lines()
            until(lines, "call_started")
            server.stop(number)
        assert host not in ("trio", "asyncio") or (server.process.returncode, server.log) == (0, "")
        server.start()
        with client.stream("GET", "/sessions/s/events") as response:
            assert until(response.iter_lines(), "attempt_ended")["cause"] == "shutdown"


@pytest.mark.slow
def test_a_reader_that_has_stalled_does_not_keep_uvicorn_from_stopping(tmp_path):
    with MountedProcess(tmp_path, "tests.net.harness:agent") as server, client_of(server.http_url) as client:
        call(client, "open")
        call(client, "wait", **call(client, "send", text="flood 500"))
        with client.stream("GET", "/sessions/s/events"):
            call(client, "snapshot")
            server.stop()


@pytest.mark.parametrize("host", ["trio", pytest.param("uvicorn", marks=pytest.mark.slow)])
def test_the_conversation_in_the_guide(tmp_path, host):
    require(shutil.which("curl"), "curl")
    script = "".join(
        re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/guides/http.md").read_text(), re.M | re.S)
    )
    with HOSTS[host](tmp_path, DEMO) as server:
        env = environment(URL=server.http_url, no_proxy="*")
        said = subprocess.run(
            ["bash", "-e"], input=script, env=env, capture_output=True, text=True, timeout=120
        )
    ids = [int(id) for id in re.findall(r"^id: (\d+)", said.stdout, re.M)]
    assert ids == list(range(1, len(ids) + 1)), said.stderr
    assert "Refunded $24.50" in json.loads(said.stdout.splitlines()[-1])["result"]["text"]


@contextmanager
def nginx(directory, upstream):
    """With nginx's defaults, which buffer responses."""
    path = directory / "nginx.sock"
    temporary = "".join(
        f"{kind}_temp_path {directory};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (directory / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {directory}/pid; events {{}}"
        f"http {{ access_log off; {temporary}"
        f"server {{ listen unix:{path}; location / {{ proxy_pass {upstream}/; }} }} }}"
    )
    program = require(shutil.which("nginx") or shutil.which("/usr/sbin/nginx"), "nginx")
    with subprocess.Popen([program, "-e", "stderr", "-c", directory / "nginx.conf"]) as process:
        try:
            with socket.socket(socket.AF_UNIX) as probe:
                while probe.connect_ex(str(path)) and process.poll() is None:
                    time.sleep(0.01)
            yield httpx.HTTPTransport(uds=str(path))
        finally:
            process.kill()


@pytest.mark.slow
def test_nginx_holds_no_event_back(tmp_path_factory):
    directory = tmp_path_factory.mktemp("n")  # A socket's path must be short.
    with (
        ServerProcess(directory, DEMO) as server,
        nginx(directory, server.http_url) as transport,
        client_of("http://proxy", transport=transport) as client,
    ):
        call(client, "open")
        with client.stream("GET", "/sessions/s/events") as response:
            call(client, "send", text="refund")
            assert until(response.iter_lines(), "ask_opened")["tool"] == "refund"


def test_a_lifespan_that_mounts_the_server_may_run_again():
    """As it does for each test of an application."""
    from fastapi import FastAPI
    from fastapi.testclient import TestClient

    @asynccontextmanager
    async def lifespan(app):
        async with kernel.open_kernel(lambda turn: turn.say("x"), store=":memory:") as k:
            app.mount("/agent", kernel.asgi(k, token=TOKEN))
            app.mount("/other", kernel.asgi(k, token="another secret"))
            yield

    app = FastAPI(lifespan=lifespan)
    body = {"jsonrpc": "2.0", "id": 1, "method": "open", "params": {"session": "s"}}
    for _ in range(3):
        with TestClient(app, headers={"Authorization": f"Bearer {TOKEN}"}) as client:
            assert client.post("/agent/rpc", json=body).json()["result"]["session"] == "s"
            assert client.post("/other/rpc", json=body).status_code == 401
