"""What the console's tests do to a page."""

from tests.servers import TOKEN

AGENT = "tests.console.agent:agent"
SERVE = (
    f"{AGENT}s",
    "--authorize",
    "tests.console.agent:authorize",
    "--show-errors",
    "--limits",
    "tests.console.agent:DROWSY",
)


def home(server):
    return f"http://127.0.0.1:{server.port}/"


def send(page, text):
    page.locator("#message").fill(text)
    page.keyboard.press("Enter")


def button(page, label):
    return page.get_by_role("button", name=label, exact=True)


def reply(page):
    return page.locator(".text").last


def session_of(page):
    return page.url.partition("session=")[2]


def choose_directory(page, path):
    page.locator("#directory").click()
    page.get_by_label("Path").fill(path)
    page.keyboard.press("Enter")


class SlowLink:
    """Holds back what the page sends, from `hold` until `release`. It takes effect at the next load."""

    def __init__(self, page):
        self._page = page
        page.add_init_script("""
            const send = WebSocket.prototype.send;
            WebSocket.prototype.send = function (text) {
                if (window.held) held.push(() => send.call(this, text));
                else send.call(this, text);
            };
        """)

    def hold(self):
        self._page.evaluate("window.held = []")

    def release(self):
        self._page.evaluate("() => { const all = held; held = null; all.forEach((send) => send()); }")


def state(page, call):
    return page.locator(".call > summary", has=page.locator(".name", has_text=call)).locator(".state")


def script(page, server, body, value=None):
    """Run JavaScript that has the client's module as `kernel`, and `url`, `token` and `value`."""
    return page.evaluate(
        f"async ([url, token, value]) => {{ const kernel = await import('/client.js'); {body} }}",
        [server.url, TOKEN, value],
    )


def own_session(page, server, body, value=None):
    """Run JavaScript as another client of the page's `session`."""
    opening = """const client = kernel.connect(url, {token});
        const session = await client.session(new URLSearchParams(location.hash.slice(1)).get("session"));"""
    return script(page, server, f"{opening} try {{ {body} }} finally {{ client.close(); }}", value)
