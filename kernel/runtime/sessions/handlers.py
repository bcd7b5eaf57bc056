"""What each command does to a session. A handler reads what it needs, then decides without yielding."""

import orjson
from attrs import evolve

from ...core import events as e
from ...core import values
from ...core.answers import judge
from ...core.commands import Answer, Cancel, Command, Revoke, Rewind, Send, SetDirectory, Signal, Update
from ...core.errors import (
    InvalidAnswer,
    KeyConflict,
    LimitExceeded,
    NoRunningTurn,
    NotAuthorized,
    SessionBusy,
    UnknownTurn,
)
from ...core.turn_state import TurnState, steering_size
from ...core.waits import accepts
from ...stores.shared import SharedStore
from ..agents import Agents
from ..session_log import Superseded
from ..turns.attempt import Facilities
from . import keys
from .actor import Actor


class NeedsItsCheck(Exception):
    """Only the agent's code can judge this answer, and its turn has yet to come to the ask again."""

    def __init__(self, ask_id: str) -> None:
        self.ask_id = ask_id

    def still(self, actor: Actor) -> bool:
        turn, attempt = actor.log.state.current, actor.attempt
        asked = turn is not None and self.ask_id in turn.open_asks and actor.log.gone is None
        return asked and (attempt is None or self.ask_id in attempt.waiting.unclaimed)


class Handlers:
    def __init__(self, facilities: Facilities, agents: Agents) -> None:
        self._limits, self._environment = facilities.limits, facilities.environment
        self._archive, self._directories = facilities.archive, facilities.directories
        self._check_accepting = facilities.lifecycle.check_accepting
        self._agents = agents

    async def handle(self, actor: Actor, command: Command, *, patient: bool) -> str | None:
        log = actor.log
        while log.full and not isinstance(command, Cancel):
            await log.saved()
            self._check_accepting()
        match command:
            case Send():
                return await self._send(actor, command)
            case Cancel():
                await self._cancel(actor, command)
            case Answer():
                await self._answer(actor, command, patient)
            case Signal():
                await self._signal(actor, command)
            case Rewind():
                await self._rewind(actor, command)
            case Update():
                self._update(actor, command)
            case Revoke() if command.tool in log.state.allowed:
                log.emit(e.ToolAllowed(log.next_seq, command.tool, False, command.principal))
            case SetDirectory() if (
                path := str(self._directories.allow(command.path))
            ) != log.state.directory:
                log.emit(e.DirectoryChanged(log.next_seq, path))
            case _:
                log.touch()  # A repeat leaves no trace, but must still pass the fence.
        return None

    async def _send(self, actor: Actor, send: Send) -> str:
        log, state, limits = actor.log, actor.log.state, self._limits
        attached = [each.to_json() for kind in (send.images, send.files) for each in kind]
        if send.key is None:
            id = self._environment.new_id()
        else:
            id, earlier = await keys.find_message(self._archive, log.head, state, send.key, log.find_unsaved)
            if earlier is not None:
                await self._check_same(actor, send, earlier)
                return earlier.turn_id
            self._check_accepting()
        if not isinstance(self._archive.store, SharedStore):  # There, another node may have it.
            self._agents.choose(log.head.agent)
        now = self._environment.now()
        first, due = state.first_in_line(now), send.at if send.at is not None and send.at > now else None
        if first and send.if_busy == "reject":
            raise SessionBusy(f"session {log.head.name!r} is busy")
        self._check_room(actor, send, due)
        directory = state.directory or self._directories.default
        metadata = send.metadata and values.copy(send.metadata, "the metadata", limits.note_bytes)
        if (running := state.current) and send.if_busy == "steer":
            message = id, send.text, directory, send.principal, metadata, send.key
            event = e.Steered(log.next_seq, running.record.id, *message)
            # A restart or the turn's end may write all of it again, in one commit.
            size = running.steering_bytes + steering_size(event)
            values.check_size(size, limits.steering_bytes, "the steering of this turn")
            log.emit(event)
            actor.wake()
            return running.record.id
        about = send.text, directory, round(now, 3), send.principal, metadata, len(send.images), send.key
        accepted = e.TurnAccepted(
            log.next_seq, id, *about, [file.name for file in send.files], due, send.inner
        )
        log.emit(accepted, orjson.dumps(attached) if attached else None)
        if first and send.if_busy == "interrupt":
            actor.end_turn(first, "cancelled", then=state.turns[id])
        actor.advance()
        return id

    async def _check_same(self, actor: Actor, send: Send, earlier: e.TurnAccepted | e.Steered) -> None:
        if send.text != (earlier.text if isinstance(earlier, e.Steered) else earlier.input):
            raise KeyConflict(f"the key {send.key!r} was already sent with other text")
        attached: tuple[object, object] = [], []
        if e.value_apart(earlier):
            await actor.log.saved()
            attached = await self._archive.attachments(actor.log.head.name, earlier.turn_id)
        if (send.images, send.files) != attached:
            raise KeyConflict(f"the key {send.key!r} was already sent with other images or files")

    def _check_room(self, actor: Actor, send: Send, due: float | None) -> None:
        state, limits = actor.log.state, self._limits
        count = len(state.turns) + len(state.current.unread if state.current else ())
        if count < min(limits.queued_turns, limits.scheduled_turns):
            return
        scheduled = sum(turn.record.due is not None for turn in state.turns.values())
        if due is not None and scheduled >= limits.scheduled_turns:
            raise LimitExceeded(f"a session may have at most {limits.scheduled_turns:,} scheduled messages")
        if due is None and send.if_busy != "interrupt" and count - scheduled > limits.queued_turns:
            raise LimitExceeded(f"the session's queue is full: the limit is {limits.queued_turns:,} messages")

    async def _cancel(self, actor: Actor, cancel: Cancel) -> None:
        turn = await self._find_turn(actor, cancel.turn_id)
        if turn is None:
            raise UnknownTurn(f"there is no turn {cancel.turn_id!r}")
        if cancel.and_the_rest:
            actor.cancel_all()
        elif not turn.ended:
            actor.end_turn(turn, "cancelled")

    async def _answer(self, actor: Actor, answer: Answer, patient: bool) -> None:
        log, id, most = actor.log, answer.ask_id, self._limits.argument_bytes
        value, args = (
            values.copy(answer.value, "the answer", most),
            values.copy(answer.args, "the arguments", most),
        )
        turn = await self._find_turn(actor, e.owning_turn(id))
        outcome = judge(turn, evolve(answer, value=value, args=args), self._environment.now())
        if outcome is None or turn is None:
            return
        state, turn_id = turn.asks[id], turn.record.id
        if state.outcome is None and (args is not None or (outcome == "answered" and state.opened.checked)):
            if check := actor.attempt and actor.attempt.waiting.checks.get(id):
                if problems := check(value if args is None else args):
                    raise InvalidAnswer(problems)
            elif patient and self._agents.get(log.head.agent):
                actor.wake()
                raise NeedsItsCheck(id)
            else:
                log.emit(e.AskSettled(log.next_seq, turn_id, id, "released", resumable=True))
        kind = e.AskSettled if state.outcome is None else e.AnswerKept
        log.emit(
            kind(log.next_seq, turn_id, id, outcome, value, answer.principal, reason=answer.reason, args=args)
        )
        settled = [id]
        if answer.always and (tool := state.ask.tool):
            log.emit(e.ToolAllowed(log.next_seq, tool, True, answer.principal, state.ask.approver))
            for ask in list(turn.open_asks.values()):
                if (ask.purpose, ask.tool, ask.approver) == ("call", tool, state.ask.approver):
                    log.emit(e.AskSettled(log.next_seq, turn_id, ask.id, "approved", True, answer.principal))
                    settled.append(ask.id)
        for each in settled:
            actor.wake(each)

    async def _signal(self, actor: Actor, signal: Signal) -> None:
        log, limits = actor.log, self._limits
        value = values.copy(signal.value, "the signal's value", limits.argument_bytes)
        if signal.key is None:
            id = self._environment.new_id()
        else:
            # Each sender has keys of their own, so that none can use up a webhook's.
            id = values.digest(log.head.uid, "signal", signal.principal, signal.key)
            if isinstance(
                earlier := await keys.find(self._archive, log.head.name, id, log.find_unsaved), e.Signalled
            ):
                if values.digest(earlier.name, earlier.value) != values.digest(signal.name, value):
                    raise KeyConflict(f"the key {signal.key!r} was already sent with another signal")
                return
            self._check_accepting()
        if (turn := log.state.first_in_line(self._environment.now())) is None:
            raise NoRunningTurn(f"session {log.head.name!r} has no running turn to take the signal")
        actor.expire()
        event = e.Signalled(
            log.next_seq, turn.record.id, id, signal.name, value, signal.principal, signal.roles
        )
        named = [wait for wait in turn.open_waits.values() if wait.name == signal.name]
        taker = next((wait.wait_id for wait in named if accepts(wait, event)), "")
        if named and not taker:
            raise NotAuthorized(f"{signal.principal!r} may not send the signal {signal.name!r}")
        if not taker:
            # For each sender, so that none can crowd out another's.
            kept = [each.value for each in turn.kept_signals.values() if each.principal == signal.principal]
            if len(kept) >= limits.kept_signals:
                raise LimitExceeded(
                    f"a turn keeps at most {limits.kept_signals:,} signals that it has not taken"
                )
            values.encode([*kept, value], "the sum of this turn's kept signals", limits.steering_bytes)
        log.emit(event)
        if taker:
            log.emit(e.WaitEnded(log.next_seq, turn.record.id, taker, "signalled", id))
        actor.wake(taker)

    def _update(self, actor: Actor, update: Update) -> None:
        log = actor.log
        metadata = values.copy(update.metadata, "the metadata", self._limits.note_bytes)
        if metadata is not None and (turn := log.state.current):
            log.emit(e.MetadataReplaced(log.next_seq, turn.record.id, orjson.loads(log.metadata)))
        log.emit(e.SessionUpdated(log.next_seq, update.title, metadata))

    async def _rewind(self, actor: Actor, rewind: Rewind) -> None:
        log, state = actor.log, actor.log.state
        if (first := await self._find_turn(actor, rewind.turn_id)) is None:
            raise UnknownTurn(f"there is no turn {rewind.turn_id!r}")
        if state.hides(first):
            return
        if state.turns or first.position is None:
            raise SessionBusy(f"session {log.head.name!r} has an unfinished turn, so it cannot be rewound")
        await log.saved()
        turns = await self._archive.turns_from(log.head.name, state, first.position)
        self._check_accepting()
        made = [
            call.id for turn in turns for call in turn.record.calls if call.kind == "tool" and call.started_at
        ]
        # Those that they were spared stay in doubt, however often a message is regenerated.
        calls = dict.fromkeys([*made, *(id for turn in turns for id in turn.doubts)])
        log.emit(e.Rewound(log.next_seq, first.position, [turn.record.id for turn in turns], list(calls)))

    async def _find_turn(self, actor: Actor, turn_id: str) -> TurnState | None:
        log = actor.log
        if turn := log.state.turns.get(turn_id):
            return turn
        await log.saved()
        turn = await self._archive.turn(log.head.name, turn_id)
        if turn is not None and not turn.ended:
            # Accepted while we read, by this actor or by another node.
            if turn_id not in log.state.turns and log.state.seq < turn.accepted.seq:
                actor.abandon(Superseded())
            log.check()
            return await self._find_turn(actor, turn_id)
        return turn
