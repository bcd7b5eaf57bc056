"""The task that runs an agent for one attempt, and ends its turn."""

import inspect
import logging

import trio

from ...core.errors import InvalidInput, describe, leaves
from .. import tracing
from ..host import log
from .attempt import Attempt
from .turn import Agent, Turn


@trio.lowlevel.enable_ki_protection
async def run_agent(attempt: Attempt) -> None:
    """The turn's task. If the attempt was sealed first, its ending is already in the log."""
    host, record, name = attempt.host, attempt.turn.record, attempt.actor.head.name
    failure = None
    try:
        with attempt.cancel_scope:
            await attempt.saved()  # An attempt is counted on disk before it runs.
            host.pacer.turned_at = host.environment.now()
            images = await host.archive.images(name, record.id) if record.image_count else ()
            with tracing.span(
                "turn", {"gen_ai.conversation.id": name, "turn.id": record.id, "turn.attempt": attempt.number}
            ):
                turn = Turn(attempt, record.input, images, None)
                try:
                    await _as_user_code(host.agent, turn)
                finally:
                    turn._close()
    except BaseException as error:
        if any(isinstance(leaf, KeyboardInterrupt) for leaf in leaves(error)):
            host.interrupt(KeyboardInterrupt())
            return
        if attempt.cut_off_by_stop(error):
            return
        failure = describe(error)
        level = logging.DEBUG if attempt.sealed else logging.ERROR
        log.log(level, "turn %s of session %r raised", record.id, name, exc_info=True)
    if not attempt.sealed:
        attempt.actor.end_turn(attempt.turn, "completed" if failure is None else "failed", failure)


@trio.lowlevel.disable_ki_protection
async def _as_user_code(agent: Agent, turn: Turn) -> None:
    if not inspect.isawaitable(running := agent(turn)):
        raise InvalidInput(f"the agent must be an async function, but it returned {type(running).__name__}")
    await running
