"""The task that runs an agent for one attempt, and ends its turn."""

from collections.abc import Callable

import trio

from ...core import events as e
from ...core.errors import leaves
from ...core.tries import Try
from ...core.values import Json
from ...core.waits import deadlines
from .. import tracing
from ..error_log import log
from . import inbox_reads
from .attempt import Attempt
from .operations import inside
from .scopes import Scope
from .turn import Agent, Turn, output_of, start_agent


@trio.lowlevel.enable_ki_protection
async def run_agent(attempt: Attempt, agent: Agent, end: Callable[[str | None, Json], None]) -> None:
    """`end` is given the error and the output. If the attempt is sealed, its ending is already logged."""
    facilities, record, session = attempt.facilities, attempt.turn.record, attempt.log.head
    failure = output = None
    try:
        with attempt.cancel_scope:
            await attempt.saved()  # An attempt is counted on disk before it runs.
            with tracing.turn_span(session.name, session.agent, attempt.turn):
                output = output_of(await _run(attempt, agent), attempt.limits.argument_bytes)
    except BaseException as error:
        if any(isinstance(leaf, KeyboardInterrupt) for leaf in leaves(error)):
            facilities.lifecycle.interrupt(KeyboardInterrupt())
            return
        if facilities.lifecycle.caused(error):
            return
        doing = f"turn {record.id} of session {session.name!r}"
        if attempt.sealed:
            log.debug("%s raised", doing, exc_info=True)
        else:
            failure = facilities.errors.report(error, doing)
    if not attempt.sealed:
        for path in sorted(attempt.reached):  # Of scopes that were cancelled, or never entered.
            inbox_reads.return_unreached(attempt, path)
        end(failure, output)


async def _run(attempt: Attempt, agent: Agent) -> object:
    record, archive, name = attempt.turn.record, attempt.facilities.archive, attempt.log.head.name
    images, files = (
        await archive.attachments(name, record.id) if record.image_count or record.file_names else ((), ())
    )
    if attempt.turn.doubts:
        attempt.replay.doubts = await _doubts(attempt)
    if attempt.sealed:
        await attempt.refuse()
    for until, id in deadlines(attempt.turn):  # The replay may be slow to come to them.
        attempt.facilities.lifecycle.spawn(attempt.waiting.watch, "deadline", id, until)
    attempt.waiting.task = trio.lowlevel.current_task()
    attempt.root = Scope(attempt.replay.visit(""), None, "", None)
    with inside(attempt, attempt.root):
        return await start_agent(agent, Turn(attempt, attempt.root, record.input, images, files, None))


async def _doubts(attempt: Attempt) -> list[Try]:
    """The calls of earlier turns that this one's sender could not know of."""
    found: list[Try] = []
    for turn_id in dict.fromkeys(map(e.owning_turn, attempt.turn.doubts)):
        if earlier := await attempt.facilities.archive.turn(attempt.log.head.name, turn_id):
            found += [call for id in attempt.turn.doubts if (call := earlier.tries.latest.get(id))]
    return found
