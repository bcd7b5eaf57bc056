"""Plain HTTP, on each host: methods, events, metrics, limits and an application's own sign-in."""

import json
import socket

import pytest
import trio
from trio_websocket import ConnectionRejected, open_websocket_url

import kernel
from kernel.exception_groups import plain_errors
from kernel.net.server import credentials
from tests.net.harness import TOKEN, Raw, http, on_every_host, on_hosts, request, served, web
from tests.support import first


async def call(client, method, **params):
    reply = (await client.post("/rpc", json=request(1, method, **params))).json()
    assert "result" in reply, reply
    return reply["result"]


async def events_in(response):
    """Each event's id and data."""
    async for line in response.aiter_lines():
        if line.startswith("id: "):
            id = int(line[4:])
        elif line.startswith("data: "):
            data = json.loads(line[6:])
            yield (id if "seq" in data else None), data


def post(body="", **headers):
    fields = {"Host": "localhost", "Authorization": f"Bearer {TOKEN}"} | {
        name.replace("_", "-"): value for name, value in headers.items()
    }
    return "POST /rpc HTTP/1.1\r\n" + "".join(f"{k}: {v}\r\n" for k, v in fields.items()) + "\r\n" + body


@on_every_host
async def test_a_stream_resumes_from_its_last_event_id():
    name, path = "a/b é?", "/sessions/a%2Fb%20%C3%A9%3F/events"
    async with served() as (k, server), web(server) as client:
        await call(client, "open", session=name)
        turn = await call(client, "send", session=name, text="confirm")
        ask = await first(await k.session(name), kernel.AskOpened)
        async with client.stream("GET", path) as response:
            assert response.headers["content-type"] == "text/event-stream"
            assert response.headers["x-accel-buffering"] == "no"
            events = events_in(response)
            seen = [await anext(events) for _ in range(2)]
            await events.aclose()
        await call(client, "answer", session=name, ask_id=ask.ask_id, value=True)
        assert (await call(client, "wait", session=name, **turn))["text"] == "approved"
        query = {"turn": turn["turn_id"], "after": 0}
        async with client.stream("GET", path, params=query, headers={"Last-Event-ID": "2"}) as response:
            seen += [each async for each in events_in(response)]
        assert [id for id, _ in seen] == [event["seq"] for _, event in seen] == list(range(1, len(seen) + 1))
        assert seen[-1][1]["type"] == "turn_ended"
        again = await client.get(path, params=query, headers={"Last-Event-ID": str(len(seen))})
        assert again.status_code == 204


@on_every_host
async def test_each_refusal_has_its_status_and_names_the_cause(caplog):
    events = "/sessions/s/events"
    async with served(authorize={"bob": "bob"}.get) as (k, server), web(server) as client:
        session = await k.session("s")
        for method, path, options, status, cause in [
            ("POST", "/rpc", {"content": "{nope"}, 400, "not valid JSON"),
            ("POST", "/rpc", {"content": b"\xff"}, 400, "not valid JSON"),
            ("POST", "/rpc", {}, 400, "not valid JSON"),
            ("POST", "/rpc", {"json": {"method": "ping"}}, 400, "jsonrpc"),
            (
                "POST",
                "/rpc",
                {"json": request(1, "send", session="s", text="", metadata=2**70 + 1)},
                400,
                "digits",
            ),
            ("POST", "/rpc", {"json": request(1, "nothing")}, 200, "no method"),
            ("POST", "/rpc", {"json": request(1, "subscribe", session="s")}, 200, "/events"),
            (
                "POST",
                "/rpc",
                {"json": request(1, "send", session="s", text="", subscribe=True)},
                200,
                "/events",
            ),
            ("GET", "/rpc", {}, 405, "POST"),
            ("GET", "/nothing", {}, 404, "no such page"),
            ("GET", "/sessions/none/events", {}, 404, "none"),
            ("GET", f"{events}?turn=none", {}, 404, "none"),
            ("GET", f"{events}?after=9", {}, 400, "none is 9"),
            ("GET", events, {"headers": {"Last-Event-ID": "-1"}}, 400, "Last-Event-ID"),
            ("GET", events, {"headers": {"Authorization": "Bearer bob"}}, 403, "not allowed"),
            ("GET", "/metrics", {"headers": {"Authorization": "Bearer bob"}}, 403, "own token"),
            *[
                (method, path, {"headers": headers}, status, cause)
                for method, path in [("POST", "/rpc"), ("GET", events), ("GET", "/metrics")]
                for headers, status, cause in [
                    ({"Authorization": "Bearer wrong"}, 401, "refused"),
                    ({"Authorization": ""}, 401, "required"),
                    ({"Origin": "https://other.example"}, 403, "origin"),
                ]
            ],
        ]:
            response = await client.request(method, path, **options)
            assert response.status_code == status, (path, options)
            assert cause in response.json()["error"]["message"]
        assert (await session.info()).seq == 0
    assert not caplog.records


@on_every_host
async def test_batches_notifications_and_bodies_as_people_send_them():
    async with served() as (k, server), web(server) as client:
        quiet = {"jsonrpc": "2.0", "method": "open", "params": {"session": "s"}}
        assert (await client.post("/rpc", json=quiet)).status_code == 204
        batch = [request(text, "send", session="s", text=text) for text in "abc"]

        async def in_pieces():
            yield b"\xef\xbb\xbf"
            yield json.dumps(batch, indent=2).replace("\n", "\r\n").encode()

        assert [reply["id"] for reply in (await client.post("/rpc", content=in_pieces())).json()] == list(
            "abc"
        )
        session = await k.session("s")
        assert [turn.input for turn in (await session.snapshot()).turns] == list("abc")
        record = await session.wait(await session.send("produce é 300000"))
        assert await call(client, "result", session="s", call_id=record.calls[0].id) == "é" * 300_000


@on_every_host
async def test_an_oversized_body_is_refused_unread_and_a_stalled_one_is_given_up():
    async with served(limits=kernel.Limits(message_bytes=1000, silence_seconds=0.2)) as (_, server):
        status, _, body = await http(server, post(Content_Length=10**9))
        assert status == 413 and b"1,000" in body
        assert (await http(server, post("7d0\r\n" + "x" * 2000, Transfer_Encoding="chunked")))[0] == 413
        assert (await http(server, post("{", Content_Length=9)))[0] == 408


@on_every_host
async def test_quiet_streams_and_waits_send_keep_alives():
    async with served(limits=kernel.Limits(silence_seconds=1)) as (k, server), web(server) as client:
        session = await k.session("s")
        turn_id = await session.send("confirm")
        async with client.stream("GET", "/sessions/s/events") as response:
            lines = response.aiter_lines()
            while await anext(lines) != ": keep-alive":
                pass
            await lines.aclose()
        async with client.stream(
            "POST", "/rpc", json=request(1, "wait", session="s", turn_id=turn_id)
        ) as response:
            await session.cancel(turn_id)  # Its head has come, so a keep-alive has too.
            assert json.loads(await response.aread())["result"]["status"] == "cancelled"


@on_every_host
async def test_streams_count_against_the_limits_until_their_clients_leave():
    limits, path = kernel.Limits(connections=2, subscriptions=1), "/sessions/s/events"
    async with (
        served(limits=limits, authorize=str) as (k, server),
        web(server, "ann") as ann,
        web(server) as operator,
    ):
        await k.session("s", principal="ann")
        async with ann.stream("GET", path):
            assert (await ann.get(path)).status_code == 429
            async with operator.stream("GET", path):
                assert (await operator.get(path)).status_code == 503
                with pytest.raises(kernel.Unreachable, match="too many connections"):
                    async with kernel.connect(server.url, token=TOKEN):
                        pass
                assert (await operator.get("/health")).status_code == 200
        status = None
        while status != 200:
            async with ann.stream("GET", path) as response:
                status = response.status_code


@on_hosts("own", "uvicorn")  # Hypercorn lets nothing cancel a write.
async def test_a_reader_that_stalls_is_dropped_and_holds_up_nobody():
    async with served(limits=kernel.Limits(connections=1, silence_seconds=0.5)) as (k, server):
        session = await k.session("s")
        with trio.socket.socket() as stalled:
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            await stalled.connect(("127.0.0.1", server.port))
            target = f"{getattr(server, 'prefix', '')}/sessions/s/events?token={TOKEN}"
            await stalled.send(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert (await stalled.recv(12)) == b"HTTP/1.1 200"
            assert (await session.wait(await session.send("flood 400"))).status == "completed"
            async with web(server) as client:
                while (await client.post("/rpc", json=request(1, "ping"))).status_code == 503:
                    await trio.sleep(0.05)


@on_every_host
async def test_a_stream_ends_when_its_reader_loses_access(monkeypatch):
    monkeypatch.setattr(credentials, "RECHECK_SECONDS", 0.05)
    allowed = {"read"}
    people = {"ann": kernel.Principal("ann", lambda action, name, owner: action in allowed), "bob": "bob"}
    async with served(authorize=people.get) as (k, server):
        session = await k.session("s", principal="bob")
        for token, withdraw in (("bob", lambda: people.pop("bob")), ("ann", allowed.clear)):
            async with web(server, token) as client, client.stream("GET", "/sessions/s/events") as response:
                withdraw()
                if token == "ann":
                    await session.send("a secret")
                ((_, last),) = [each async for each in events_in(response)]
                assert last["error"]["code"] == "not_authorized"


@on_every_host
async def test_a_cookie_signs_in_for_our_pages_and_for_no_other_sites():
    async def signed_in(request):
        return {"s3cret": "ann"}.get(request.cookies.get("sid"))

    async def socket_from(origin):
        with plain_errors():
            headers = [("Cookie", cookie), ("Origin", origin)]
            async with open_websocket_url(
                server.url, subprotocols=["turn-kernel"], extra_headers=headers
            ) as ws:
                return await Raw(ws).call("hello")

    cookie, listed = 'theme={"a": 1}; loose; sid=s3cret', "https://app.example"
    async with (
        served(token=None, authenticate=signed_in, origins=[listed]) as (k, server),
        web(server, None, Cookie=cookie) as page,
    ):
        own, opening = f"http://127.0.0.1:{server.port}", request(1, "open", session="s")
        assert server.token is None
        for headers in (
            {"Origin": "https://other.example"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            response = await page.post("/rpc", json=opening, headers=headers)
            assert response.status_code == 403 and "access-control-allow-origin" not in response.headers
            assert (await page.get("/sessions/s/events", headers=headers)).status_code == 403
        assert (await page.post("/rpc", json=opening, headers={"Cookie": "sid=guess"})).status_code == 401
        with pytest.raises(ConnectionRejected):
            await socket_from("https://other.example")
        assert await k.sessions() == []
        assert (await socket_from(own))["principal"] == "ann"
        # Behind a proxy that provides TLS.
        public = {"Origin": "https://shop.example", "Host": "shop.example"}
        assert (await page.post("/rpc", json=opening, headers=public)).status_code == 200
        assert (await k.sessions())[0].owner == "ann"
        asking = {
            "Origin": listed,
            "Access-Control-Request-Headers": "content-type,authorization",
            "Cookie": "",
        }
        told = (await page.options("/rpc", headers=asking)).headers
        assert (told["access-control-allow-origin"], told["access-control-allow-methods"]) == (listed, "POST")
        assert told["access-control-allow-headers"] == "content-type, authorization"
        told = (await page.post("/rpc", json=opening, headers={"Origin": listed})).headers
        assert (told["access-control-allow-origin"], told["access-control-allow-credentials"]) == (
            listed,
            "true",
        )


@on_every_host
async def test_a_failing_hook_shows_only_its_type_and_logs_no_cookie(caplog):
    def signed_in(request):
        raise LookupError(f"no row in postgresql://admin:hunter2@db for {request.cookies['sid']}")

    cookie = "sid=" + "s3" + "cret"
    async with served(authenticate=signed_in) as (_, server), web(server, None, Cookie=cookie) as page:
        response = await page.post("/rpc", json=request(1, "ping"))
    assert response.status_code == 500 and "LookupError" in response.text and "hunter2" not in response.text
    assert "hunter2" in caplog.text and "s3cret" not in caplog.text


@on_every_host
async def test_the_console_is_served_and_not_sent_again_unchanged():
    async with served() as (_, server), web(server, None) as client:
        page = await client.get(server.http_url, follow_redirects=True)
        assert page.url.path.endswith("/") and "<html" in page.text
        script = await client.get("/app.js")
        assert (
            await client.get("/app.js", headers={"If-None-Match": script.headers["etag"]})
        ).status_code == 304


async def test_a_server_that_stops_ends_its_streams_and_answers_its_waits():
    async def read(method, path, body, task_status):
        async with web(server) as client, client.stream(method, path, json=body) as response:
            task_status.started()
            bodies.append(await response.aread())

    bodies = []
    async with trio.open_nursery() as nursery, served(limits=kernel.Limits(silence_seconds=1)) as (k, server):
        turn_id = await (await k.session("s")).send("confirm")
        await nursery.start(read, "GET", "/sessions/s/events", None)
        await nursery.start(read, "POST", "/rpc", request(7, "wait", session="s", turn_id=turn_id))
    stream, wait = sorted(bodies, reverse=True)
    assert b"ask_opened" in stream and b"error" not in stream
    assert (json.loads(wait)["id"], json.loads(wait)["error"]["data"]["code"]) == (7, "kernel_closed")


async def test_one_principals_requests_share_a_rate(autojump_clock):
    async def ask(token, times):
        for _ in range(times):
            ours, theirs = trio.testing.memory_stream_pair()
            server.attach(theirs)
            await ours.send_all(post("[]", Content_Length=2, Authorization=f"Bearer {token}").encode())
            assert (await ours.receive_some()).startswith(b"HTTP/1.1 400")

    async with served(limits=kernel.Limits(requests_per_second=2), authorize=str, listeners=[]) as (
        _,
        server,
    ):
        await ask("greedy", 22)
        await ask("modest", 2)
        assert trio.current_time() == 10


async def test_large_responses_that_nobody_reads_do_not_pile_up(autojump_clock):
    async with served(limits=kernel.Limits(message_bytes=100_000), listeners=[]) as (k, server):
        session = await k.session("s")
        record = await session.wait(await session.send("produce x 200000"))
        body, clients = json.dumps(request(1, "result", session="s", call_id=record.calls[0].id)), []
        for _ in range(12):
            ours, theirs = trio.testing.lockstep_stream_pair()
            server.attach(theirs)
            await ours.send_all(post(body, Content_Length=len(body)).encode())
            clients.append(ours)
        answered = 0
        for client in clients:
            with trio.move_on_after(1):
                answered += len(await client.receive_some(1))
        assert 1 <= answered <= 4
