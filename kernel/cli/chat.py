"""`turn-kernel chat`"""

import math
import signal
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from ..core import events as e
from ..core.errors import KernelError
from ..core.records import Ask, Snapshot
from ..exception_groups import plain_errors
from ..net.client import connect
from ..net.client.supervisor import State
from ..runtime.interface import Session, Subscription
from .forms import Form, read_value
from .tokens import client_token
from .transcript import Transcript

HELP = "Ctrl-C stops the turn, /quit or Ctrl-D leaves, and /help says more."
MORE_HELP = (
    "/cd PATH sets the directory, and /signal NAME [VALUE] signals the turn. "
    "At an approval, type y, always, or your reason to deny it."
)
EARLIER_TURNS = 5

Job = Callable[[], Awaitable[None]]


class Chat:
    """One loop takes events, lines and Ctrl-C in turn, so none of them races another."""

    def __init__(
        self, session: Session, transcript: Transcript, readline: Callable[[], Awaitable[str]], terminal: bool
    ) -> None:
        self._session = session
        self._screen = transcript
        self._post, self._inbox = trio.open_memory_channel[Job](math.inf)
        self._readline = readline
        self._terminal = terminal
        self._held: Job | None = None
        self._unfinished: dict[str, None] = {}
        self._mine: set[str] = set()
        self._running = ""
        self._forms: dict[str, Form] = {}
        self._released: set[str] = set()
        self._shown: Form | None = None
        self._prompted = self._stopping = False
        self._leave = trio.CancelScope()

    async def run(self) -> None:
        snapshot = await self._session.snapshot(limit=EARLIER_TURNS)
        await self._show(snapshot)
        self._prompt()
        with plain_errors(), self._leave, trio.open_signal_receiver(signal.SIGINT) as interrupts:
            async with self._session.subscribe(after=snapshot.seq) as events, trio.open_nursery() as nursery:
                nursery.start_soon(self._follow, events)
                nursery.start_soon(self._read)
                nursery.start_soon(self._work)
                async for _ in interrupts:
                    if self._stopping:  # The last one has not got through: the server is away.
                        self._leave.cancel()
                    self._stopping = True
                    self._post.send_nowait(self._on_interrupt)

    async def _show(self, snapshot: Snapshot) -> None:
        turns, page = snapshot.turns, snapshot
        # Behind a long queue, the running turn is further back.
        while page.more and snapshot.status != "idle" and all(turn.status != "running" for turn in turns):
            page = await self._session.snapshot(before=turns[0].id)
            turns = page.turns + turns
        for turn in turns:
            self._screen.past_turn(turn)
            if turn.ended_at is None and (turn.due is None or turn.status == "running"):
                self._unfinished[turn.id] = None
            if turn.status == "running":
                self._running = turn.id
        for ask in snapshot.asks:
            self._open(ask)
        if snapshot.status == "sleeping":
            self._screen.note("sleeping")

    async def _follow(self, events: Subscription) -> None:
        async for event in events:
            await self._post.send(partial(self._on_event, event))

    async def _read(self) -> None:
        """A person's line is meant for what they saw as they typed. A script's waits until it is wanted."""
        line = "\n"
        while line:
            line = await self._readline()
            if self._terminal:
                self._post.send_nowait(partial(self._on_line, line, self._shown))
            else:
                taken = trio.Event()
                self._post.send_nowait(partial(self._on_scripted, line, taken))
                await taken.wait()

    async def _work(self) -> None:
        async for job in self._inbox:
            try:
                await job()
            except KernelError as error:
                if not error.recoverable:
                    raise
                self._screen.note(str(error))
            self._prompt()

    def _prompt(self) -> None:
        form = next(iter(self._forms.values()), None)
        if form is not self._shown:
            self._shown, self._prompted = form, False
            if form is not None:
                self._screen.line(form.heading())
        wanted = form is not None or not self._unfinished
        if wanted and not self._prompted:
            self._screen.prompt(form.question() if form else "> ")
        self._prompted = wanted
        if wanted and self._held is not None:
            self._post.send_nowait(self._held)
            self._held = None

    def _open(self, ask: Ask) -> None:
        self._forms[ask.id] = Form(ask, self._screen.call(ask.call_id))

    async def _on_event(self, event: e.Event) -> None:
        self._screen.event(event)
        match event:
            case e.TurnAccepted() if event.turn_id not in self._mine:
                self._screen.message(event.input, event.due)
                if event.due is None:  # A scheduled message holds up no other.
                    self._unfinished[event.turn_id] = None
            case e.TurnStarted():
                self._unfinished[event.turn_id] = None
                self._running = event.turn_id
            case e.TurnEnded():
                self._unfinished.pop(event.turn_id, None)
                self._mine.discard(event.turn_id)
                self._drop_released(event.turn_id)
            case e.AskOpened():
                self._drop_released(event.turn_id)
                self._open(Ask.of(event))
            case e.AskSettled(resumable=True):
                # The person is still looking at it, and an answer given during a deploy counts.
                self._released.add(event.ask_id)
            case e.AskSettled() | e.AnswerKept() if self._forms.pop(event.ask_id, None):
                self._screen.note(event.outcome)

    def _drop_released(self, turn_id: str) -> None:
        for ask_id in [id for id in self._released if e.owning_turn(id) == turn_id]:
            self._released.remove(ask_id)
            self._forms.pop(ask_id, None)

    async def _on_interrupt(self) -> None:
        if not self._unfinished:
            self._screen.line("")
            return self._leave.cancel()
        await self._session.cancel(
            self._running if self._running in self._unfinished else next(iter(self._unfinished))
        )
        self._stopping = False

    async def _on_scripted(self, line: str, taken: trio.Event) -> None:
        if self._prompted:
            taken.set()
            await self._on_line(line, self._shown)
        else:
            self._held = partial(self._on_scripted, line, taken)

    async def _on_line(self, line: str, seen: Form | None) -> None:
        if not line or line.strip() == "/quit":
            self._screen.prompt("")
            return self._leave.cancel()
        line = line.removesuffix("\n")
        if not self._terminal:
            self._screen.text(f"{line}\n")
        self._screen.typed()
        self._prompted = False
        command, _, rest = line.strip().partition(" ")
        if command == "/cd":
            await self._session.set_directory(rest.strip())
            self._screen.note(f"directory: {(await self._session.snapshot(limit=0)).directory}")
        elif command == "/signal":
            name, _, value = rest.strip().partition(" ")
            await self._session.signal(name, read_value(value, None) if value else None)
        elif command == "/help":
            self._screen.note(MORE_HELP)
        elif seen and self._shown and seen.ask.id == self._shown.ask.id:
            await self._fill(self._shown, line)
        elif command:
            turn_id = await self._session.send(line)
            if self._unfinished:
                self._screen.note("queued")
            self._unfinished[turn_id] = None
            self._mine.add(turn_id)

    async def _fill(self, form: Form, line: str) -> None:
        if reply := form.take(line):
            await self._session.answer(form.ask.id, reply.value, reply.reason, always=reply.always)
            del self._forms[form.ask.id]


async def run(args: Namespace) -> None:
    transcript = Transcript()
    away = False

    def on_state(state: State) -> None:
        nonlocal away
        if state == ("connected" if away else "backoff"):
            away = not away
            transcript.note("the server is away; reconnecting" if away else "connected again")

    # A person can leave whenever they like, so there is no reason to give up on the server for them.
    patience = 24 * 3600 if sys.stdin.isatty() else 60
    # Not sys.stdin, whose lock the interpreter wants back when it exits. Closing this would wait likewise.
    lines = open(0, errors="surrogateescape", closefd=False)  # noqa: SIM115
    readline = partial(trio.to_thread.run_sync, lines.readline, abandon_on_cancel=True)
    token = client_token(args.url, args.store)
    async with connect(args.url, token=token, patience=patience, on_state=on_state) as k:
        session = await k.session(args.session, agent=args.agent)
        transcript.line(f"Session {session.name!r}. {HELP}")
        await Chat(session, transcript, readline, sys.stdin.isatty()).run()
