"""What the console's tests do to a page."""

from tests.servers import TOKEN

AGENT = "tests.console.agent:agent"


def home(server):
    return f"http://127.0.0.1:{server.port}/"


def send(page, text):
    page.locator("#message").fill(text)
    page.keyboard.press("Enter")


def button(page, label):
    return page.get_by_role("button", name=label, exact=True)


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
