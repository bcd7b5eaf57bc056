"""Simulated clients. Each checks what it is told against what is on disk at that instant."""

from math import inf

import trio

import kernel
from kernel.core import events as e

RIGHT = {"confirmation": (True, False), "interaction": ({"amount": 1}, None, {"amount": 2})}
INVALID = {"confirmation": (1, "yes", None), "interaction": ({}, {"amount": "1"}, True)}


async def send(ledger, session, text, key, mark, if_busy, at):
    """`mark` is the key, or else unique, and travels with the message so that the ledger can find it."""
    name = session.name
    checker = ledger.checkers[name]
    began, was_busy = checker.seq, bool(checker.turns)
    if if_busy == "interrupt":
        ledger.interrupting.add((name, mark))
    try:
        turn_id = await session.send(text, key=key, if_busy=if_busy, metadata=mark, at=at)
    except kernel.SessionBusy:
        busy = was_busy or ledger.busy_until[name] > began
        ledger.expect(busy and if_busy == "reject", "P6", f"session {name} was wrongly called busy")
    except kernel.KeyConflict:
        conflict = _text(ledger, name, mark) not in (None, text) or mark in ledger.freed
        ledger.expect(conflict, "P9", f"key {key} is in no conflict")
    else:
        if mark in ledger.freed:
            return
        ledger.expect(_text(ledger, name, mark) == text, "P6", f"message {mark} is acknowledged, not stored")
        if stored := ledger.messages.get((name, mark)):
            ledger.expect(stored.turn_id == turn_id, "P9", f"message {mark} was given two turns")


def _text(ledger, name, mark):
    stored = ledger.messages.get((name, mark))
    return stored and (stored.text if isinstance(stored, e.Steered) else stored.input)


async def cancel(ledger, session, story):
    story.may_cancel = True
    await session.cancel(story.id)
    ledger.expect(story.view.ending, "P6", f"the cancel of {story.id} is acknowledged, not stored")


async def answer(ledger, session, story, ask_id, value, always):
    def stored():
        ask = story.view.asks[ask_id]
        return ask.outcome not in (None, "released", "expired") and repr(ask.settled.value) == repr(value)

    opened = story.view.asks[ask_id].opened
    fits = repr(value) in map(repr, RIGHT[opened.kind])
    # The agent's own rules refuse this one, but not between attempts, when there is no agent to ask.
    doubtful = opened.prompt.startswith("picky") and value == {"amount": 2}
    repeated, openings = stored(), ledger.asks.count((story, ask_id))
    manager = session.principal is None or (opened.approver or False) in session.roles
    entitled = manager or not (opened.approver or always)
    story.offered |= opened.checked
    if entitled:
        ledger.answers[ask_id].append(value)
    try:
        await session.answer(ask_id, value, always=always)
    except kernel.NotAuthorized:
        ledger.expect(not entitled, "P4", f"{session.principal} was wrongly kept from answering {ask_id}")
    except kernel.InvalidAnswer:
        ledger.expect(doubtful or not fits, "P4", f"the right answer {value!r} to {ask_id} was refused")
    except kernel.StaleAsk:
        ask, reopened = story.view.asks[ask_id], ledger.asks.count((story, ask_id)) > openings
        answerable = ask.settled is None or (
            getattr(ask.settled, "resumable", False) and not story.view.ending
        )
        stale = not answerable or reopened or ledger.now() >= (opened.expires_at or inf)
        ledger.expect(stale, "P4", f"ask {ask_id} was called stale while it could be answered")
        ledger.expect(
            doubtful or not (repeated and entitled), "P9", f"the repeated answer to {ask_id} was refused"
        )
    else:
        ledger.expect(entitled or stored(), "P4", f"{session.principal} was let answer {ask_id}")
        ledger.expect(fits, "P4", f"the invalid answer {value!r} to {ask_id} was accepted")
        ledger.expect(doubtful or stored(), "P6", f"the answer to {ask_id} is acknowledged, not stored")


async def signal(ledger, session, name, mark):
    """`mark` is both its value and its key."""
    checker = ledger.checkers[session.name]
    running, sent = checker.running, (session.name, mark)
    try:
        await session.signal(name, mark, key=mark)
    except kernel.NoRunningTurn:
        steady = running is not None and running == checker.running
        ledger.expect(not steady, "P11", f"signal {mark} found no turn, though {running} is running")
    except (kernel.NotAuthorized, kernel.KeyConflict):
        ledger.expect(session.principal or sent in ledger.signals, "P11", f"signal {mark} was refused")
    else:
        ledger.expect(sent in ledger.signals, "P6", f"signal {mark} is acknowledged, not stored")


async def rewind(ledger, session, story):
    checker = ledger.checkers[session.name]
    began, was_busy = checker.seq, bool(checker.turns)
    try:
        await session.rewind(story.id)
    except kernel.SessionBusy:
        busy = was_busy or ledger.busy_until[session.name] > began
        ledger.expect(busy, "P6", f"session {session.name} was wrongly called busy")
    except kernel.UnknownTurn:
        ledger.expect(story.rewound, "P6", f"turn {story.id} was called unknown")
    else:
        ledger.expect(story.rewound, "P6", f"the rewind to {story.id} is acknowledged, not stored")


async def revoke(ledger, session, pick):
    await session.revoke(("gated", "managed", "gated_idempotent")[pick % 3])


async def misbehave(ledger, session, which):
    """A bad request gets its own error, and harms nobody."""
    request, error = (
        (lambda: session.cancel("nothing"), kernel.UnknownTurn),
        (lambda: session.answer("nothing.a1", True), kernel.StaleAsk),
        (lambda: session.send("\ud800"), kernel.InvalidInput),
        (lambda: session.send("series", metadata=float("nan")), kernel.InvalidInput),
        (lambda: session.set_directory("/"), kernel.DirectoryNotAllowed),
        (lambda: session.send("series", at=float("nan")), kernel.InvalidInput),
    )[which % 6]
    try:
        await request()
    except error:
        return
    ledger.expect(False, "P10", f"bad request {which} was accepted")


async def look(ledger, session, limit):
    checker = ledger.checkers[session.name]
    began = checker.seq
    snapshot = await session.snapshot(limit=limit)
    ledger.expect(began <= snapshot.seq <= checker.seq, "P6", f"a snapshot is at event {snapshot.seq}")
    if snapshot.seq == checker.seq:
        asks = {id for turn in checker.turns.values() for id in turn.open_asks}
        ledger.expect({ask.id for ask in snapshot.asks} == asks, "P4", f"a snapshot lacks the asks {asks}")
        busy = [turn for turn in checker.turns.values() if turn.attempts or turn.accepted.due is None]
        idle = snapshot.status == "idle"
        ledger.expect(not busy if idle else checker.turns, "P2", f"it is not {snapshot.status}")
        shown = [record.id for record in snapshot.turns if ledger.stories[record.id].rewound]
        ledger.expect(not shown, "P6", f"a snapshot shows the rewound turns {shown}")
        for record in snapshot.turns:
            _check_record(ledger, record)


async def survey(ledger, k):
    """The store's indexes, which span sessions."""
    began = len(ledger.story)
    asks, waiting = await k.asks(), await k.sessions(status="waiting")
    if len(ledger.story) == began:
        true = {(story.session, id) for story in ledger.unfinished() for id in story.view.open_asks}
        listed = {(ask.session, ask.id) for ask in asks}
        ledger.expect(listed == true, "P4", f"the inbox has {listed}, not {true}")
        names = {info.name for info in waiting}
        ledger.expect(names == {name for name, _ in true}, "P4", f"{names} are listed as waiting, on {true}")


async def wait(ledger, session, story):
    record = await session.wait(story.id)
    ledger.expect(story.view.ending, "P6", f"the wait for {story.id} is over, and the turn is not")
    _check_record(ledger, record)


def _check_record(ledger, record):
    story = ledger.stories[record.id]
    view = story.view
    shown = record.status, record.attempts, record.text, {call.id: call.status for call in record.calls}
    status = view.ending or ("running" if view.attempts else "queued")
    true = status, view.attempts, story.text, {id: call.status for id, call in view.calls.items()}
    ledger.expect(shown == true, "P6", f"turn {record.id} is shown as {shown}, and stored as {true}")


async def fork(ledger, session, story, name):
    """The ledger checks the copy's log as it is stored."""
    try:
        await session.fork(story.id, name=name)
    except (kernel.SessionBusy, kernel.SessionExists):
        return
    except kernel.UnknownTurn:
        return ledger.expect(story.rewound, "P6", f"turn {story.id} was called unknown")
    ledger.expect(story.view.ending, "P6", f"a fork was made at {story.id}, which has not ended")


class Subscriber:
    """It follows a session or one turn, and resumes from its cursor after every drop and restart."""

    def __init__(self, ledger, log, name, after, story):
        self.name = name
        self._ledger, self._log, self._story = ledger, log, story
        self._events = log if story is None else story.events
        self._position = after if story is None else 0
        self._flowing = trio.Event()
        self._flowing.set()
        self._waiting = trio.CancelScope()
        self.scope = None  # Around its subscription, while it has one.
        self.done = False

    @property
    def stalled(self):
        return not self._flowing.is_set()

    @property
    def caught_up(self):
        over = self._story is not None and self._story.view.ending is not None
        return self._position == len(self._events) and self.done == over

    def stall(self):
        if not self.stalled:
            self._flowing = trio.Event()

    def resume(self):
        self._flowing.set()

    def nudge(self):
        """Cancel the wait for the next event, as a timeout would."""
        self._waiting.cancel()

    async def follow(self, session):
        turn = self._story and self._story.id
        after = self._events[self._position - 1].seq if self._position else None if turn else 0
        async with session.subscribe(after=after, turn=turn) as events:
            while not self.done:
                if self.stalled:
                    await self._flowing.wait()
                with trio.CancelScope() as self._waiting:
                    self._take(await anext(events, None))

    def _take(self, event):
        expect, due = self._ledger.expect, self._events[self._position : self._position + 1]
        if event is None:
            self.done = True
            expect(self.caught_up, "P9", f"a subscription to {self.name} ended early")
            return
        expect(event.seq <= len(self._log), "P6", f"event {event.seq} was published before it was stored")
        expect([event] == due, "P9", f"a subscriber got {event!r:.120} and was due {due!r:.120}")
        self._position += 1
