"""The JavaScript client alone, in an empty page: its fold, and how it heals."""

import json

import attrs
import pytest

from kernel.core.codec import event_from_json, event_to_json
from kernel.core.events import EVENT_TYPES, AnswerKept, TrialEnded
from kernel.core.fold import SessionState, fold_turns
from tests.console.pages import home, script

# Real sockets, which a test can make deaf, and timers that run only when it says.
RIG = """
    window.sockets = [];
    window.WebSocket = class extends WebSocket {
        sent = [];
        constructor(...args) {
            super(...args);
            sockets.push(Object.assign(this, {dialledAt: now, deaf: window.deaf}));
            for (const type of ["message", "close"]) {
                this.addEventListener(type, (event) => this.deaf && event.stopImmediatePropagation());
            }
        }
        send(text) {
            this.sent.push(JSON.parse(text).method);
            super.send(text);
        }
    };
    const [timers, realTimeout] = [new Set(), setTimeout];
    window.now = 0;
    performance.now = () => now;
    window.setTimeout = (run, ms) => [...timers.add({run, at: now + ms})].at(-1);
    window.clearTimeout = (timer) => timers.delete(timer);
    window.pass = (ms) => {
        const end = now + ms;
        for (let next; (next = [...timers].sort((a, b) => a.at - b.at)[0])?.at <= end; next.run()) {
            timers.delete(next);
            now = next.at;
        }
        now = end;
    };
    window.until = async (test) => {
        for (const start = Date.now(); !(await test()); await new Promise((wake) => realTimeout(wake, 2))) {
            if (Date.now() - start > 30_000) throw new Error(`never true: ${test}`);
        }
    };
    window.states = [];
    window.client = kernel.connect(url, {token, onState: (state) => states.push(state)});
    window.session = await client.session();
    window.code = (promise) => promise.then(() => "no error", (error) => error.code);
"""


@pytest.fixture
def run(profile, server):
    return blank(profile, server)


def blank(profile, server):
    page = profile().new_page()
    page.goto(f"{home(server)}health")
    script(page, server, RIG)
    return lambda body, value=None: script(page, server, body, value)


def python_fold(events):
    session = SessionState()
    for event in events:
        session.apply(event)
    unshown = attrs.filters.exclude("steps", "step_texts", "images", "files", "session", "owner")
    asks = [ask for turn in session.turns.values() for ask in turn.open_asks.values()]
    turns = [turn.record for turn in fold_turns(events).values() if not session.hides(turn)]
    return {
        "seq": session.seq,
        "status": session.status,
        "directory": session.directory,
        "allowed": list(session.allowed),
        "asks": [attrs.asdict(ask, filter=unshown) for ask in asks],
        "turns": [attrs.asdict(turn, filter=unshown) for turn in turns],
    }


def only_fields_of(model, value):
    """JavaScript's records have more fields, for drawing."""
    if isinstance(model, dict) and model.keys() & {"id", "turns"}:
        return {name: only_fields_of(model[name], value[name]) for name in model}
    if isinstance(model, list) and len(model) == len(value):
        return list(map(only_fields_of, model, value))
    return value


def test_the_fold_agrees_with_pythons_after_every_event(profile, own_server):
    run = blank(profile, own_server)
    run("""
        window.log = [];
        session.subscribe({after: 0}, (events) => log.push(...events));
        await session.setDirectory(".");
        const images = [{media_type: "image/png", data: "AAAA"}];
        const files = [{name: "a.txt", media_type: "text/plain", data: "AAAA"}];
        window.turn = await session.send("everything gate", {images, files, metadata: {from: "test"}});
        await until(() => log.filter((event) => event.type === "call_started").length === 6);
        await until(() => log.some((event) => event.type === "call_progressed"));
        await session.send("read", {ifBusy: "steer"});
        await session.cancel(await session.send("never"));
        await session.update({title: "All", metadata: {new: true}});
        await session.send("markup");
    """)
    own_server.start()
    run("""
        await until(() => (client.probe(), log.some((event) => event.type === "inbox_read")));
        await session.send("unread", {ifBusy: "steer"});
    """)
    (own_server.directory / "gate").touch()
    log = run("""
        const seen = (type) => log.filter((event) => event.type === type);
        const next = async (type, action) => {
            const count = seen(type).length;
            await action();
            await until(() => seen(type).length > count);
            return seen(type).at(-1);
        };
        const question = await next("ask_opened", () => session.answer(seen("ask_opened")[0].ask_id, true));
        await session.answer(question.ask_id, null);
        await until(() => seen("turn_ended").length === 4);

        const approval = await next("ask_opened", () => session.send("refund"));
        await session.answer(approval.ask_id, true, {args: {amount: 9}, always: true, reason: "less"});
        await session.revoke("refund");
        const nap = await next("wait_opened", () => session.send("nap"));
        const later = await session.send("later", {at: Date.now() / 1000 + 3600});
        await next("turn_ended", () => session.signal("alarm", 1));
        await session.cancel(later);
        await session.wait(await session.send("total"));
        await next("rewound", () => session.rewind(nap.turn_id));
        return log;
    """)
    # An answer cannot be timed to fall between two attempts, so one is put there.
    cut = next(i for i, event in enumerate(log) if event["type"] == "attempt_ended")
    ask = next(event for event in log if event["type"] == "ask_opened")
    kept = event_to_json(AnswerKept(log[cut]["seq"], ask["turn_id"], ask["ask_id"], "denied", False))
    log.insert(cut + 1, kept)
    log.insert(cut + 1, event_to_json(TrialEnded(log[cut]["seq"], ask["turn_id"])))
    # A later attempt gives back a message that it does not reach, whose text also came earlier.
    at, read = next((i, event) for i, event in enumerate(log) if event["type"] == "inbox_read")
    steered = next(event for event in log if event["type"] == "steered")
    again, later = steered | {"seq": read["seq"]}, read | {"number": read["number"] + 2}
    between = [again | {"text": "other"}, read | {"number": read["number"] + 1}]
    log[at + 1 : at + 1] = [*between, again, later, later | {"count": 0}]
    events = list(map(event_from_json, log))
    assert set(map(type, events)) == set(EVENT_TYPES)

    folded = run(
        """
        const transcript = new kernel.Transcript();
        return JSON.parse(value).map((event) => {
            // A newer server may add fields, and kinds of event.
            transcript.apply({...event, novelty: [1]});
            transcript.apply({...event, type: "novelty"});
            const {seq, status, directory, allowed, turns, asks} = transcript;
            return JSON.stringify({seq, status, directory, allowed, turns, asks: [...asks.values()]});
        });
        """,
        json.dumps(log),
    )
    for count, state in enumerate(map(json.loads, folded), 1):
        expected = python_fold(events[:count])
        assert only_fields_of(expected, state) == expected, log[count - 1]
        for turn in state["turns"]:
            assert [part["text"] for part in turn["parts"] if part["type"] == "steer"] == turn["steering"]
        for speaker in (each for turn in state["turns"] for each in (turn, *turn["calls"])):
            for kind in ("text", "reasoning"):
                assert (
                    "".join(part["text"] for part in speaker["parts"] if part["type"] == kind)
                    == speaker[kind]
                )


def test_a_silent_link_is_replaced_with_no_gap_and_no_second_turn(run):
    found = run("""
        const seqs = [];
        session.subscribe({}, (events) => seqs.push(...events.map((event) => event.seq)));
        await session.wait(await session.send("one"));
        sockets[0].deaf = true;
        const sending = session.send("two");
        const witness = await kernel.connect(url, {token}).session(session.name);
        await until(async () => (await witness.snapshot()).turns.length === 2);
        pass(9999);
        const early = [client.state, sockets[0].sent.at(-1)];
        pass(551);
        await session.wait(await sending);
        const {seq, turns} = await session.snapshot();
        await until(() => seqs.at(-1) === seq);
        return {early, states, seqs, inputs: turns.map((turn) => turn.input)};
    """)
    assert found["early"] == ["connected", "ping"]
    assert found["states"] == ["connected", "backoff", "connecting", "connected"]
    assert found["seqs"] == list(range(1, len(found["seqs"]) + 1))
    assert found["inputs"] == ["one", "two"]


@pytest.mark.slow
def test_a_fork_and_a_delete_whose_replies_are_lost_succeed(run, name):
    assert run(
        """
        const {id} = await session.wait(await session.send("one"));
        const witness = kernel.connect(url, {token});
        const copy = () => code(witness.session(value, {create: false}));
        const unheard = async (request, outcome) => {
            const socket = Object.assign(sockets.findLast((each) => each !== sockets[1]), {deaf: true});
            const result = request();
            await until(async () => (await copy()) === outcome);
            socket.onclose({code: 1006});
            client.probe();
            return result;
        };
        const fork = await unheard(() => session.fork(id, {name: value}), "no error");
        const found = [(await fork.info()).title, await code(session.fork(id, {name: value}))];
        await unheard(() => fork.delete(), "unknown_session");
        return found;
        """,
        name,
    ) == ["one", "session_exists"]


@pytest.mark.slow
def test_an_idle_link_is_probed_and_kept(run):
    assert run("""
        for (let i = 0; i < 20; i++) {
            pass(5000);
            await session.snapshot();
        }
        return [sockets.length, sockets[0].sent.filter((method) => method === "ping").length];
    """) == [1, 20]


@pytest.mark.slow
def test_waking_probes_at_once_and_skips_the_backoff(run):
    assert run("""
        sockets[0].deaf = true;
        document.dispatchEvent(new Event("visibilitychange", {bubbles: true}));
        pass(5050);
        const probed = client.state;
        dispatchEvent(new Event("online"));
        return [probed, client.state];
    """) == ["backoff", "connecting"]


@pytest.mark.slow
def test_a_link_too_slow_for_a_probe_is_given_longer_next_time(run):
    assert (
        run("""
        sockets[0].deaf = true;
        pass(10_550);
        await session.snapshot();
        sockets[1].deaf = true;
        pass(14_000);
        return client.state;
    """)
        == "connected"
    )


@pytest.mark.slow
def test_backoff_grows_and_a_call_gives_up(run):
    gaps, code = run("""
        window.deaf = sockets[0].deaf = true;
        const call = code(session.snapshot());
        pass(200_000);
        const gaps = sockets.slice(2, 9).map((socket, i) => socket.dialledAt - sockets[i + 1].dialledAt);
        return [gaps, await call];
    """)
    for gap, delay in zip(gaps, (1000, 2000, 4000, 8000, 15_000, 15_000, 15_000), strict=True):
        assert delay * 2 / 3 <= gap - 10_000 <= delay
    assert code == "unreachable"


def test_a_refused_token_blocks_until_there_is_another(run):
    assert run("""
        const seen = [];
        session.subscribe({after: 0}, (events) => seen.push(...events));
        client.setToken("wrong");
        const refused = await code(session.send("lost"));
        pass(600_000);
        dispatchEvent(new Event("online"));
        const blocked = [client.state, sockets.length];
        client.setToken(token);
        await session.send("found");
        await until(() => seen.length);
        return [refused, blocked, seen[0].input];
    """) == ["not_authorized", ["blocked", 2], "found"]


def test_what_one_principal_left_unanswered_is_not_sent_again_as_another(run):
    assert run("""
        const ann = kernel.connect(url, {token: "ann-token"});
        await ann.sessions();
        sockets[1].deaf = true;
        const hers = code(ann.session());
        ann.setToken("nobody-token");
        const theirs = ann.sessions();
        return [await hers, await theirs];
    """) == ["not_authorized", []]


@pytest.mark.slow
def test_a_watch_finds_a_scheduled_message_among_earlier_turns(run):
    assert run("""
        const later = await session.send("later", {at: Date.now() / 1000 + 3600});
        for (const text of ["one", "two"]) await session.wait(await session.send(text));
        const watch = session.watch(() => {}, {limit: 2});
        await until(() => watch.transcript.turns.length);
        await watch.earlier();
        await until(() => watch.transcript.turn(later));
        await session.cancel(later);
        await until(() => watch.transcript.turn(later).ended_at);
        return watch.transcript.turns.map((turn) => turn.status).sort();
    """) == ["cancelled", "completed", "completed"]


@pytest.mark.slow
def test_bad_requests_fail_and_leave_the_connection_alone(run):
    assert run("""
        const cursor = new Promise((_, reject) => session.subscribe({after: 99}, () => {}, reject));
        const long = "é".repeat(13e6);
        const requests = [cursor, session.send("\\ud83d"), session.answer("a", NaN), session.send(long)];
        const codes = await Promise.all(requests.map(code));
        client.close();
        return [...codes, await code(session.snapshot()), sockets.length];
    """) == ["invalid_cursor", "invalid_input", "invalid_input", "limit_exceeded", "kernel_closed", 1]


@pytest.mark.slow
def test_a_watch_picks_up_a_queued_turn_that_later_ones_passed(run, name):
    assert run(
        """
        await session.send(`hold ${value}`);
        const passed = await session.send("passed");
        await session.cancel(await session.send("removed"));
        const urgent = await session.send(`stream ${value}`, {ifBusy: "interrupt"});
        const {transcript} = session.watch(() => {}, {limit: 2});
        await until(() => transcript.current?.id === urgent);
        await session.cancel(urgent);
        await until(() => transcript.turn(passed)?.ended_at);
        return [transcript.turn(passed).text, transcript.status];
        """,
        name,
    ) == ["You said passed", "idle"]
