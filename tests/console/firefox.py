"""Just enough WebDriver BiDi to use a page in the system's Firefox, which Playwright cannot drive."""

import itertools
import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager

from websockets.sync.client import connect

ENTER, TAB = "\ue007", "\ue004"
# It looks up no name, and has no reason to: the page is at 127.0.0.1.
OFFLINE = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
}


@contextmanager
def launch(program, home):
    (home / "user.js").write_text(
        "".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in OFFLINE.items())
    )
    words = [program, "--headless", "--no-remote", "--profile", home, "--remote-debugging-port", "0"]
    env = os.environ | {"HOME": str(home), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    with (home / "log").open("w") as log:
        process = subprocess.Popen(words, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        while not (line := (home / "log").read_text().partition("BiDi listening on ")[2]):
            assert process.poll() is None, (home / "log").read_text()
            time.sleep(0.05)
        with connect(f"{line.split()[0]}/session", proxy=None, max_size=None, open_timeout=60) as socket:
            yield Tab(socket)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Tab:
    def __init__(self, socket):
        self.errors = []
        self._socket, self._ids = socket, itertools.count()
        self.command("session.new", capabilities={})
        self.command("session.subscribe", events=["log.entryAdded"])
        self.context = self.command("browsingContext.create", type="tab")["context"]

    def command(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(120)))["type"] == "event":
            if message["params"]["type"] == "javascript" and message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def goto(self, url):
        for each in ("about:blank", url):
            self.command("browsingContext.navigate", context=self.context, url=each, wait="complete")

    def find(self, selector, text=""):
        """Wait for an element in view that has this text, and is not disabled."""
        script = """async (selector, text) => {
            const usable = (e) => e.checkVisibility() && !e.closest("[aria-disabled]");
            const fits = (e) => usable(e) && e.textContent.includes(text);
            const rest = () => new Promise((wake) => setTimeout(wake, 30));
            for (const start = Date.now(); Date.now() - start < 60_000; await rest()) {
                const found = [...document.querySelectorAll(selector)].findLast(fits);
                if (found) return found.scrollIntoView({block: "nearest"}), found;
            }
            throw new Error(`no ${selector} has ${text}, in: ${document.body.innerText}`);
        }"""
        arguments = [{"type": "string", "value": value} for value in (selector, text)]
        target = {"context": self.context}
        found = self.command(
            "script.callFunction",
            functionDeclaration=script,
            arguments=arguments,
            target=target,
            awaitPromise=True,
        )
        assert found["type"] == "success", found["exceptionDetails"]["text"]
        return found["result"]

    def click(self, selector, text=""):
        origin = {"type": "element", "element": {"sharedId": self.find(selector, text)["sharedId"]}}
        press = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *press])

    def type(self, keys):
        self._act("key", [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")])

    def send(self, text):
        self.click("#message")
        self.type(text + ENTER)

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.command("input.performActions", context=self.context, actions=[source])
