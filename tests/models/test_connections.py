"""Where keys go, and requests over kept connections, TLS, proxies and a user's own client."""

import asyncio
import json
import ssl
from argparse import Namespace
from contextlib import asynccontextmanager, suppress
from functools import partial

import openai
import pytest
import trio
import trustme

import kernel
from kernel.cli import loading
from kernel.models import OpenAI, Request, UserMessage
from kernel.models.openai_auto import EitherOpenAI
from kernel.models.transport import beat
from tests.models.providers import DIALECTS, KEY, Refuses, Says, ask, chatting, chunk, head, serving

HI = Request(None, [UserMessage("hi")], [])


@asynccontextmanager
async def listening(handle, tls=None):
    async def guarded(stream):
        with suppress(trio.BrokenResourceError):
            await handle(trio.SSLStream(stream, tls, server_side=True) if tls else stream)

    async with trio.open_nursery() as nursery:
        listeners = await nursery.start(partial(trio.serve_tcp, guarded, 0, host="127.0.0.1"))
        yield listeners[0].socket.getsockname()[1]
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("given", ["base_url", "the environment's URL", "both"])
async def test_the_environments_key_goes_only_to_its_own_address(dialect, given, monkeypatch):
    kind = DIALECTS[dialect][0]
    prefix = kind.provider.upper()
    monkeypatch.setenv(f"{prefix}_API_KEY", KEY)
    monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", "X-Gate: SECRET")
    monkeypatch.setenv("OPENAI_ORG_ID", "SECRET")
    async with serving(dialect, Refuses(401)) as mock:
        monkeypatch.setenv(f"{prefix}_BASE_URL", "http://127.0.0.1:9" if given == "base_url" else mock.url)
        async with chatting(kind("m", base_url=f"{mock.url}/" if "URL" not in given else None)) as session:
            error = (await ask(session)).error
    sent, foreign = str(mock.headers), given == "base_url"
    assert (KEY in sent, "SECRET" in sent) == (not foreign, not foreign)
    assert (f"No key was sent: {prefix}_API_KEY" in error) == foreign


async def test_serve_takes_a_key_from_a_named_variable(monkeypatch):
    async with serving("openai") as mock:
        args = Namespace(model="openai:m", base_url=mock.url, api_key_env="MY_KEY", protocol="native")
        with pytest.raises(kernel.InvalidInput, match="environment variable"):
            loading._assistant(args)
        monkeypatch.setenv("MY_KEY", KEY)
        async with kernel.open_kernel(loading._assistant(args), store=":memory:") as k:
            assert (await ask(await k.session())).text == "Done."
    assert mock.headers[0]["authorization"] == f"Bearer {KEY}"


async def test_serve_finds_the_api_that_a_model_is_behind():
    asked = []

    async def handle(stream):
        if b"/responses" in await stream.socket.recv(100, trio.socket.MSG_PEEK):
            return await mock.handle(stream)
        asked.append(await stream.receive_some())
        await stream.send_all(head(400, {"content-length": 0}))

    async with serving("responses") as mock, listening(handle) as port:
        model = EitherOpenAI("m", base_url=f"http://127.0.0.1:{port}", api_key=None)
        async with chatting(model) as session:
            assert [(await ask(session)).text for _ in range(2)] == ["Done."] * 2
    assert len(asked) == 1


@pytest.mark.parametrize("own_client", [False, True])
async def test_headers_are_sent_and_kept_secret(dialect, own_client):
    kind, secret = DIALECTS[dialect][0], "gateway-0123456789"
    async with serving(
        dialect, Says(f"It is {secret}."), Refuses(429, "spent", "insufficient_quota")
    ) as mock:
        place = {"base_url": mock.url, "api_key": KEY}
        if own_client:
            sdk = __import__(kind.provider)
            place = {"client": (sdk.AsyncOpenAI if sdk is openai else sdk.AsyncAnthropic)(**place)}
        async with chatting(kind("m", headers={"X-Gateway-Key": secret}, **place)) as session:
            assert (await ask(session)).text == "It is gat[hidden]."
            assert (await ask(session)).error == "ModelError: m: HTTP 429: spent"
    assert mock.headers[0]["x-gateway-key"] == secret and KEY in str(mock.headers[0])


async def test_azure():
    async with serving("openai") as mock:
        mock.path = "/openai/deployments/m/chat/completions?api-version=1"
        client = openai.AsyncAzureOpenAI(azure_endpoint=mock.url, api_key=KEY, api_version="1")
        async with chatting(OpenAI("m", client=client)) as session:
            assert (await ask(session)).text == "Done."
    assert mock.headers[0]["api-key"] == KEY


async def test_a_redirect_to_another_server_is_followed_without_the_keys():
    async def handle(stream):
        await stream.receive_some()
        await stream.send_all(head(307, {"location": mock.url + mock.path, "content-length": 0}))
        async for _ in stream:
            pass

    async with serving("openai") as mock, listening(handle) as port:
        model = OpenAI("m", base_url=f"http://127.0.0.1:{port}", api_key=KEY, headers={"X-Pass": KEY})
        async with chatting(model) as session:
            assert (await ask(session)).text == "Done."
    assert KEY not in str(mock.headers)


async def test_a_key_in_headers_has_no_placeholder_beside_it(dialect):
    options = {"api_key": None, "headers": {"api-key": KEY}}
    async with serving(dialect) as mock, chatting(mock.model(**options)) as session:
        await ask(session)
    assert mock.headers[0]["api-key"] == KEY and not {"authorization", "x-api-key"} & mock.headers[0].keys()


@pytest.mark.parametrize("proxied", [False, True])
async def test_tls_is_verified_directly_and_through_a_proxy(proxied, monkeypatch):
    authority, context, tunnels = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("127.0.0.1").configure_cert(context)

    async def proxy(stream):
        tunnels.append(await stream.receive_some())
        await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        await mock.handle(trio.SSLStream(stream, context, server_side=True))

    async def reply_from(host):
        async with chatting(
            OpenAI("m", base_url=f"https://{host}:{port}", api_key=KEY), retries=0
        ) as session:
            turn = await ask(session)
        return turn.error or turn.text

    long = "A long reply. " * 500
    async with (
        serving("openai", Says(long)) as mock,
        listening(mock.handle, context) as port,
        listening(proxy) as proxy_port,
    ):
        if proxied:
            monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@127.0.0.1:{proxy_port}")
        assert "CERTIFICATE_VERIFY_FAILED" in await reply_from("127.0.0.1")
        with authority.cert_pem.tempfile() as path:
            monkeypatch.setenv("SSL_CERT_FILE", path)
            assert await reply_from("127.0.0.1") == long
            assert "CERTIFICATE_VERIFY_FAILED" in await reply_from("localhost")
    assert len(tunnels) == 3 * proxied and len(mock.bodies) == 1
    assert all(b"Basic bWU6cHc=" in each and KEY.encode() not in each for each in tunnels)


async def test_a_plain_proxy_and_its_exceptions(monkeypatch):
    async with serving("openai") as proxy, serving("openai") as mock:
        monkeypatch.setenv("http_proxy", proxy.url)
        proxy.path = mock.url + mock.path
        for skipped in "", "127.0.0.1", "a.test, 127.0.0.0/8":
            monkeypatch.setenv("no_proxy", skipped)
            async with chatting(mock.model()) as session:
                await ask(session)
    assert (len(proxy.bodies), len(mock.bodies)) == (1, 2)


async def test_a_server_that_hangs_up_on_a_kept_connection_costs_no_retry():
    async def handle(stream):
        await stream.receive_some()
        data = b"data: %b\n\n" % json.dumps(chunk("stop", content="Yes.")).encode()
        await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(data), data))
        await stream.receive_some()

    async with listening(handle) as port:
        model = OpenAI("m", base_url=f"http://127.0.0.1:{port}")
        async with chatting(model, retries=0) as session:
            assert [(await ask(session)).text for _ in range(2)] == ["Yes."] * 2


class Drip:
    """A server that keeps its connections and sends what the test gives it, and a stream to its reader."""

    def __init__(self):
        self.connections = 0
        self._send, self._receive = trio.open_memory_channel(100)
        self._said, self.said = trio.open_memory_channel(100)

    def send(self, *events, end=False):
        data = b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)
        self._send.send_nowait(b"%x\r\n%b\r\n" % (len(data), data) + b"0\r\n\r\n" * end)

    async def handle(self, stream):
        self.connections += 1
        while await stream.receive_some():
            await stream.send_all(
                b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
            )
            while not (data := await self._receive.receive()).endswith(b"0\r\n\r\n"):
                await stream.send_all(data)
            await stream.send_all(data)

    async def say(self, text):
        if text:
            self._said.send_nowait(text)

    think = say

    def flush(self):
        pass


async def test_the_first_token_and_the_end_never_wait_for_the_beat(mock_clock):
    drip = Drip()  # The clock stands still, so no beat comes but the one that the test makes.
    async with listening(drip.handle) as port:
        model = OpenAI("m", base_url=f"http://127.0.0.1:{port}")
        for _ in range(2):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(model.reply, HI, drip)
                drip.send(chunk(role="assistant"))
                await trio.testing.wait_all_tasks_blocked(0.01)
                drip.send(chunk(content="a"))
                assert await drip.said.receive() == "a"
                for letter in "bc":
                    drip.send(chunk(content=letter))
                    await trio.testing.wait_all_tasks_blocked(0.01)
                mock_clock.jump(beat.INTERVAL_SECONDS)
                assert await drip.said.receive() == "bc"
                drip.send(chunk("stop", content="d"), end=True)
                assert await drip.said.receive() == "d"
    assert drip.connections == 1


async def test_under_asyncio_a_client_is_shared_with_the_program_and_hooks_are_asyncio():
    async def system(turn):
        await asyncio.sleep(0)
        return f"For {turn.session_name}."

    async def rule(turn):
        await asyncio.sleep(0)
        return await turn.history()

    class Own:
        async def reply(self, request, stream):
            await asyncio.sleep(0)
            return await OpenAI("m", base_url=mock.url).reply(request, stream)

    async def program():
        async def note_loop(request):
            tasks.append(asyncio.current_task())

        http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [note_loop]})
        async with openai.AsyncOpenAI(base_url=mock.url, api_key=KEY, http_client=http) as client:
            for model in OpenAI("m", client=client), mock.model(), Own():
                async with chatting(model, system=system, history=rule) as session:
                    assert (await ask(session)).text == "Done."

    tasks = []
    async with serving("openai") as mock:
        await trio.to_thread.run_sync(asyncio.run, program())
    assert len(tasks) == 1 and tasks[0] is not None and all("For s." in mock.sent(n) for n in range(3))
