"""What each command does to a session. A handler reads what it needs, then decides without yielding."""

import orjson

from ...core import events as e
from ...core import values
from ...core.answers import judge
from ...core.commands import Answer, Cancel, Command, Send, SetDirectory
from ...core.errors import KeyConflict, LimitExceeded, SessionBusy, UnknownTurn
from ...core.fold import TurnState, steering_size
from ...core.rows import unpack
from .actor import Actor, Superseded


async def handle(actor: Actor, command: Command) -> str | None:
    while actor.full and not isinstance(command, Cancel):
        await actor.saved()
        actor.host.check_accepting()
    match command:
        case Send():
            return await _send(actor, command)
        case Cancel():
            await _cancel(actor, command)
        case Answer():
            await _answer(actor, command)
        case SetDirectory():
            directory = str(actor.host.directories.allow(command.path))
            if directory == actor.state.directory:
                actor.touch()  # A repeat leaves no trace, but must still pass the fence.
            else:
                actor.emit(e.DirectoryChanged(actor.state.seq + 1, directory))
    return None


async def _send(actor: Actor, send: Send) -> str:
    host, state = actor.host, actor.state
    if send.key is None:
        id = host.environment.new_id()
    else:
        # The id comes from the key, so the index of turns is also the index of keys.
        id = values.digest(actor.head.uid, send.key)
        if earlier := await _earlier_message(actor, id):
            if send.text != (earlier.text if isinstance(earlier, e.Steered) else earlier.input):
                raise KeyConflict(f"the key {send.key!r} was already sent with other text")
            return earlier.turn_id
        host.check_accepting()
    running = state.current
    if state.turns and send.if_busy == "reject":
        raise SessionBusy(f"session {actor.head.name!r} is busy")
    if (
        running
        and send.if_busy != "interrupt"
        and len(state.turns) + len(running.unread) > host.limits.queued_turns
    ):
        raise LimitExceeded(
            f"the session's queue is full: the limit is {host.limits.queued_turns:,} messages"
        )
    directory = state.directory or host.directories.default
    metadata = send.metadata and values.copy(send.metadata, "the metadata", host.limits.note_bytes)
    if running and send.if_busy == "steer":
        event = e.Steered(
            state.seq + 1, running.record.id, id, send.text, directory, send.principal, metadata
        )
        # A restart or the turn's end may write all of it again, in one commit.
        size = running.steering_bytes + steering_size(event)
        values.check_size(size, host.limits.steering_bytes, "the steering of this turn")
        actor.emit(event)
        return running.record.id
    now, count = host.environment.stamp(), len(send.images)
    images = orjson.dumps([image.to_json() for image in send.images]) if count else None
    actor.emit(
        e.TurnAccepted(state.seq + 1, id, send.text, directory, now, send.principal, metadata, count), images
    )
    if running and send.if_busy == "interrupt":
        actor.end_turn(running, "cancelled", then=state.turns[id])
    actor.advance()
    return id


async def _earlier_message(actor: Actor, id: str) -> e.TurnAccepted | e.Steered | None:
    unsaved = actor.unsaved_message(id)
    row = await actor.host.store.find(actor.head.name, id)
    first = unpack([row])[0] if row else unsaved
    assert first is None or isinstance(first, e.TurnAccepted | e.Steered)
    return first


async def _cancel(actor: Actor, cancel: Cancel) -> None:
    turn = await _find_turn(actor, cancel.turn_id)
    if turn is None:
        raise UnknownTurn(f"there is no turn {cancel.turn_id!r}")
    if cancel.and_the_rest:
        actor.cancel_all()
    elif not turn.ended:
        actor.end_turn(turn, "cancelled")


async def _answer(actor: Actor, answer: Answer) -> None:
    host, ask_id = actor.host, answer.ask_id
    value = values.copy(answer.value, "the answer", host.limits.argument_bytes)
    turn = await _find_turn(actor, e.owning_turn(ask_id))
    waiter = actor.attempt.waiters.get(ask_id) if actor.attempt else None
    outcome = judge(turn, ask_id, value, host.environment.now(), waiter.check if waiter else None)
    if outcome is not None:
        kind = e.AnswerKept if waiter is None else e.AskSettled
        actor.emit(kind(actor.state.seq + 1, e.owning_turn(ask_id), ask_id, outcome, value, answer.principal))
        if waiter is not None:
            waiter.woken.set()


async def _find_turn(actor: Actor, turn_id: str) -> TurnState | None:
    if turn := actor.state.turns.get(turn_id):
        return turn
    await actor.saved()
    turn = await actor.host.archive.turn(actor.head.name, turn_id)
    if turn is not None and not turn.ended:
        # Accepted while we read, by this actor or by another node.
        if turn_id not in actor.state.turns and actor.state.seq < turn.accepted.seq:
            actor.abandon(Superseded())
        actor.check()
        return await _find_turn(actor, turn_id)
    return turn
