"""Running a step: once its value is on disk, every later attempt gets that value."""

import inspect
from collections.abc import Callable
from typing import Any

import orjson

from ...core import events as e
from ...core import values
from ...core.values import Json
from .scopes import Frame, is_cancel


async def run_step(frame: Frame, key: str, fn: Callable[[], Any], wait: bool) -> Json:
    attempt = frame.attempt
    with frame.stepping(values.check_name(key, "the key")):
        occurrence = frame.occurrence(key)
        full_key = frame.prefix + occurrence
        try:
            if (step := attempt.turn.steps.get(full_key)) is None:
                value = await _record(frame, key, occurrence, fn)
            else:
                value = await attempt.recall(step.step_id, step.value, step.size)
            # The agent may act on the value, which running `fn` again would not give back.
            if wait and attempt.turn.steps[full_key].seq > attempt.actor.head.seq:
                await attempt.saved()
        except BaseException:
            frame.give_back(occurrence)
            raise
        return value


async def _record(frame: Frame, key: str, occurrence: str, fn: Callable[[], Any]) -> Json:
    attempt, full_key = frame.attempt, frame.prefix + occurrence
    # A retry is the same step, but the calls and asks of the try that raised are not its own.
    prefix = f"{full_key}\t\t{tries}\n" if (tries := frame.tries(occurrence)) else f"{full_key}\n"
    inner = Frame(frame.turn, attempt, prefix, frame.call_id, frame.since)
    try:
        with inner:
            value = fn()
            if inspect.isawaitable(value):
                value = await value
        data = values.encode(value, f"the value of step {key!r}", attempt.host.limits.result_bytes)
        await attempt.room()
    except BaseException as error:
        # A cancel may fall elsewhere in a replay, so its retry resumes this try, as a restart does.
        if inner.used and not is_cancel(error):
            frame.count_try(occurrence)
        raise
    id = attempt.new_id("s", len(attempt.turn.steps))
    if len(data) > values.INLINE_BYTES:
        attempt.emit_with(data, e.StepRecorded, id, full_key, None, len(data))
    else:
        attempt.emit(e.StepRecorded, id, full_key, orjson.loads(data))
    return orjson.loads(data)
