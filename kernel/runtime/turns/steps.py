"""Running a step. It leaves nothing in the log but its outcome, which every later attempt is given."""

from collections.abc import Callable
from typing import Any

import orjson
import trio

from ... import aio
from ...core import events as e
from ...core import raised, values
from ...core.errors import KernelError, KeyConflict
from ...core.tries import step_scope
from ...core.values import Json
from .operations import Claim, Site, inside


async def run_step(site: Site, key: str, fn: Callable[[], Any], wait: bool) -> Json:
    with Claim(site, "step", (values.check_name(key, "the key"),)) as claim:
        await claim.match()
        if claim.earlier is None:
            return await _run(claim, key, fn, wait)
        event = claim.earlier.outcome
        if isinstance(event, e.StepRecorded):
            value = await claim.recall(event.step_id, event.value, event.size)
            await claim.give_back(durable=wait)
            return value
        assert isinstance(event, e.StepFailed)
        await claim.give_back(durable=wait)
        raise raised.from_json(event.error)


async def _run(claim: Claim, name: str, fn: Callable[[], Any], wait: bool) -> Json:
    attempt, outer, origin = claim.attempt, claim.scope, claim.op.origin
    tries = attempt.turn.tries
    if name in outer.stepping:
        # Unlike equal calls, two steps under one key may do different things.
        raise KeyConflict(f"a step {name!r} is already under way; give parallel steps different keys")
    attempt.check_parts(tries.steps)
    key, count = tries.next_step(outer.path, name)
    scope = claim.new_scope(step_scope(key, count), outer.tool)
    outer.stepping.add(name)
    try:
        with inside(attempt, scope):
            await trio.lowlevel.checkpoint_if_cancelled()
            await attempt.place.wait()
            value = await aio.call(fn)
        data = values.encode(value, f"the value of step {name!r}", attempt.limits.result_bytes)
        await attempt.room()
    except BaseException as error:
        waited = claim.cancelled_after(error)
        fault = BaseExceptionGroup("", [error]).split(trio.Cancelled)[1]
        failed = isinstance(fault, Exception) and not (
            attempt.sealed or attempt.facilities.lifecycle.caused(error)
        )
        if failed or waited is not None:
            attempt.waiting.saw_error_text |= failed and not isinstance(error, KernelError)
            kept = raised.to_json(fault.exceptions[0]) if fault else None
            attempt.emit(e.StepFailed, key, kept, origin, scope.said or None, count, waited)
            claim.hold(tries.ended[-1])
            await claim.hand_over(durable=wait and failed)
        del fault  # It would hold this frame in a cycle.
        raise
    else:
        id = f"{attempt.turn.record.id}.s{len(attempt.turn.steps) + 1}"
        inline, size = (None, len(data)) if len(data) > values.INLINE_BYTES else (orjson.loads(data), None)
        attempt.emit_with(data, e.StepRecorded, id, key, inline, size, origin, scope.said or None, count)
        claim.hold(tries.ended[-1])
        # The agent may act on the value, which running `fn` again would not give back.
        await claim.hand_over(durable=wait)
        return orjson.loads(data)
    finally:
        outer.stepping.remove(name)
