"""Two PostgreSQL nodes behind one address, and the page's own node is killed."""

import shutil
import socket
import subprocess
import time

import pytest
from playwright.sync_api import expect

from tests import postgres
from tests.console.pages import SERVE, button, reply, send, state
from tests.servers import TOKEN, ServerProcess
from tests.support import require

pytestmark = pytest.mark.slow

BALANCER = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    upstream nodes { server 127.0.0.1:%d; server 127.0.0.1:%d backup; }
    server {
        listen 127.0.0.1:%d;
        location /desk/ {
            proxy_pass http://nodes/;
            proxy_http_version 1.1;
            proxy_set_header Host $http_host;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection upgrade;
        }
    }
}
"""


@pytest.fixture
def nodes(tmp_path):
    """The node that the balancer prefers, and the balancer's address."""
    nginx = require(shutil.which("nginx"), "nginx")
    words = (*SERVE, "--store", postgres.empty_store())
    with ServerProcess(tmp_path, *words) as first, ServerProcess(tmp_path, *words) as second:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (tmp_path / "nginx.conf").write_text(BALANCER % (first.port, second.port, port))
        with subprocess.Popen([nginx, "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"]) as balancer:
            while not (tmp_path / "nginx.pid").exists():
                assert balancer.poll() is None
                time.sleep(0.02)
            yield first, f"http://127.0.0.1:{port}/desk/"
            balancer.kill()


def test_a_running_turn_an_approval_and_a_form_carry_on_at_the_other_node(profile, nodes, name):
    first, address = nodes
    browser = profile()
    running, paying, filling = tabs = [browser.new_page() for _ in range(3)]
    for tab, text in zip(tabs, (f"hold {name}", "pay", "deliver"), strict=True):
        tab.goto(f"{address}#token={TOKEN}&new")
        send(tab, text)
    expect(running.locator(".gist")).to_have_text("holding on")
    expect(state(paying, "pay")).to_have_text("Waiting for you")
    filling.get_by_label("Note").fill("ring twice")

    first.kill()
    send(running, "say **back**")
    button(paying, "Approve").click()
    button(filling, "Submit").click()

    expect(running.locator(".text")).to_have_text(["Before.", "Unsure. After.", "back"], timeout=90_000)
    expect(running.locator(".restart")).to_have_count(1)
    expect(paying.locator(".text")).to_have_text(["Paying.", f"paid {2**63 - 1}"])
    expect(paying.locator(".restart")).to_have_count(0)
    expect(reply(filling)).to_have_text('{"note":"ring twice"}')
    assert [ledger.read_text() for ledger in first.directory.glob("paid-*")] == ["x"]
    expect(running).to_have_title(f"hold {name} · turn-kernel")
