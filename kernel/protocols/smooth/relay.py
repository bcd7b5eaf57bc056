"""One turn, as one connection sees it: its events as messages, and its asks one at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import orjson
import trio

from ...adapters.envelope import as_shown
from ...core import events as e
from ...core.errors import StaleAsk
from ...core.records import Ask, CallRecord
from ...core.turn_state import AskState, TurnState
from ...net.server.connection import Connection
from ...runtime.local_session import LocalSession
from ..retelling import Retelling
from . import outgoing, prompts
from .history import OUTBOUND, message_id
from .kinds import KINDS
from .outgoing import Refusal

# Clients commonly hang up on a message over 1 MiB.
RESULT_BYTES = 256 * 1024
TOKEN_CHARACTERS = 32 * 1024
# After an answer the next confirmation waits this long, so that a second click finds nothing to approve.
DOUBLE_CLICK_SECONDS = 0.3
_INTERACTION_TOOLS = {kind.tool_name for kind in KINDS.values()}


class Relay:
    _turn: TurnState

    def __init__(
        self, connection: Connection, session: LocalSession, turn_id: str, request_id: str, stream: bool
    ) -> None:
        self.session, self.turn_id, self.request_id = session, turn_id, request_id
        self.over = trio.Event()
        self._connection = connection
        self._send = connection.send
        self._stream = stream
        self._after: int | None = None
        self._text, self._reasoning = Retelling(), Retelling()
        # Calls that the client has not heard of yet, because the protocol puts a call's prompt first.
        self._untold: set[str] = set()
        self._asks: dict[str, AskState] = {}
        self._open_asks: dict[str, Ask] = {}
        self._answered: set[str] = set()
        self._shown: Ask | None = None
        self._answering: trio.Event | None = None
        # The confirmation that awaits this client's answer, and whether it replaced another that did.
        self._confirmation: Ask | None = None
        self._replaced = False
        self._quiet_until = float("-inf")
        self._pausing = False

    def join(self, turn: TurnState, seq: int) -> None:
        """Begin partway, with the text so far and the open ask."""
        self._hold(turn)
        self._after = seq
        text = turn.record.text
        for start in range(0, len(text), TOKEN_CHARACTERS):
            self._say(text[start : start + TOKEN_CHARACTERS])
        self._untold = {call.id for call in turn.record.calls if call.open}
        for call in turn.record.calls:
            if call.status == "running":
                self._started(call)
        self._show_next()

    async def run(self, leave: Callable[["Relay"], None]) -> None:
        """`leave` is called as the last message is sent, so that the client's next message is never early."""
        try:
            async with self.session.subscribe(turn=self.turn_id, after=self._after) as subscription:
                while events := await subscription.batch():
                    await self._connection.access.check("read", self.session)
                    for event in events:
                        while self._answering is not None:
                            await self._answering.wait()
                        assert isinstance(event, e.TurnEvent)
                        if isinstance(event, e.TurnEnded):
                            return self._end(event)
                        self._pass_on(event)
                        if isinstance(event, e.CallEnded):
                            await self._tell_result(self._turn.calls[event.call_id])
                    self._show_next()
                    await self._connection.room()
        except Exception as error:
            self._send(outgoing.error(self.request_id, error, self._connection.access))
        finally:
            leave(self)
            self.over.set()

    def _hold(self, turn: TurnState) -> None:
        self._turn, self._asks, self._open_asks = turn, turn.asks, turn.open_asks

    def _pass_on(self, event: e.TurnEvent) -> None:
        match event:
            case e.TextAdded():
                self._say(self._text.add(event.text))
            case e.TurnAccepted():
                return self._hold(TurnState.begin(event))
            case e.TurnStarted() if event.attempt > 1:
                self._text.take_back(self._turn.record.text)
                self._reasoning.take_back(self._turn.record.reasoning)
            case e.CallOpened():
                self._untold.add(event.call_id)
                self._text.pause()
            case e.CallStarted():
                self._started(self._turn.calls[event.call_id])
            case e.TextRemoved(slice=None):
                text, reasoning = self._turn.record.text, self._turn.record.reasoning
                self._text.take_back(text[len(text) - event.text :])
                self._reasoning.take_back(reasoning[len(reasoning) - event.reasoning :])
            case e.ReasoningAdded(slice=None):
                self._say(self._reasoning.add(event.text), "stream_reasoning")
            case e.AskOpened(kind="interaction"):
                # An answer given between attempts may turn out to break the agent's rules.
                self._answered.discard(event.ask_id)
        self._turn.apply(event)

    def _say(self, text: str, type: str = "stream_token") -> None:
        if text and self._stream:
            self._send(outgoing.token(self.request_id, text, type))

    def _end(self, event: e.TurnEnded) -> None:
        if event.status == "completed":
            id, turn = message_id(self.turn_id, OUTBOUND), self._turn
            self._send(outgoing.reply(self.request_id, id, turn.record.text, turn.total_usage()))
        elif event.status == "cancelled":
            self._send(outgoing.cancelled(self.request_id))
        else:
            # An agent's exception is not for the visitors of a public page.
            how = "failed" if event.status == "failed" else "was cut off and given up"
            raise Refusal("INTERNAL_ERROR", f"turn {self.turn_id} {how}; the server's log has the cause")

    # Calls

    def _started(self, call: CallRecord) -> None:
        if call.name not in _INTERACTION_TOOLS:
            self._tell_call(call)

    def _tell_call(self, call: CallRecord) -> None:
        if self._stream and call.id in self._untold:
            self._untold.remove(call.id)
            told = {"toolCall": {"name": call.name, "arguments": call.args}}
            self._send(outgoing.chunk(self.request_id, call.name, told))

    async def _tell_result(self, call: CallRecord) -> None:
        # A call that the turn's ending closed has no result, and the ending says all there is.
        if not self._stream or (not call.finished and call.result is None):
            return
        result = call.result
        if call.size is not None and call.size > RESULT_BYTES:
            result = f"{result} ({call.size:,} bytes in all)"
        elif call.size is not None:
            result = await self.session.result(call.id)
        status, result = as_shown(call.status, result)
        text = result if isinstance(result, str) else orjson.dumps(result).decode()
        if status == "denied":
            expired = any(s.ask.call_id == call.id and s.outcome == "expired" for s in self._asks.values())
            text = f"Denied by human: {'approval timed out' if expired else 'user rejected the action'}"
        elif status != "completed":
            text = f"Error: {text}"
        self._tell_call(call)
        told = {"toolResult": {"name": call.name, "isError": status != "completed", "result": text}}
        self._send(outgoing.chunk(self.request_id, call.name, told))
        await self._connection.room()

    # Asks

    def interactions(self) -> dict[str, Ask]:
        """Those that can be answered. One that a restart released can be, before it is asked again."""
        asks = [state.ask for state in self._asks.values() if state.outcome is None or state.resumable]
        return {ask.id: ask for ask in asks if ask.kind == "interaction" and ask.id not in self._answered}

    def take_confirmation(self) -> tuple[Ask | None, bool]:
        """The confirmation that an answer arriving now is for, or else whether that is in doubt.

        It is in doubt when one prompt has replaced another: the click may have been meant for either.
        """
        ask, in_doubt = self._confirmation, self._replaced
        self._confirmation, self._replaced = None, False
        return None if in_doubt else ask, in_doubt

    @contextmanager
    def answering(self, ask: Ask) -> Iterator[None]:
        """Holds back what follows from an answer, so that its acknowledgement goes first."""
        done = self._answering = trio.Event()
        try:
            yield
            self._answered.add(ask.id)
        except StaleAsk:
            self._answered.add(ask.id)  # The event that says so may be among those held back.
            raise
        finally:
            if ask.kind == "confirmation":
                self._quiet_until = trio.current_time() + DOUBLE_CLICK_SECONDS
            self._answering = None
            done.set()
            self._show_next()

    def show_again(self) -> None:
        self._shown = None
        self._show_next()

    def _show_next(self) -> None:
        if not self._open_asks or self._answering is not None:
            return
        waiting = [ask for ask in self._open_asks.values() if ask.id not in self._answered]
        if not waiting or (self._shown is not None and any(ask.id == self._shown.id for ask in waiting)):
            return
        ask = waiting[0]
        if ask.kind == "confirmation":
            if trio.current_time() < self._quiet_until:
                if not self._pausing:
                    self._connection.watch(self._show_after_pause)
                    self._pausing = True
                return
            self._replaced |= self._confirmation is not None and self._confirmation.id != ask.id
            self._confirmation = ask
        self._shown, call = ask, self._turn.calls.get(ask.call_id or "")
        self._send(prompts.show(self.request_id, ask, call))
        if call is not None:
            self._tell_call(call)

    async def _show_after_pause(self) -> None:
        await trio.sleep_until(self._quiet_until)
        self._pausing = False
        if not self.over.is_set():
            self._show_next()
