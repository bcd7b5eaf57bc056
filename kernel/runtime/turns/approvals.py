"""Whether a call may begin: the divergence guard, and the approvals that it and the tool ask for."""

from collections.abc import Mapping
from itertools import islice

import orjson
import trio

from ...core import events as e
from ...core import values
from ...core.tries import Try
from ...core.turn_state import AskState
from ...core.values import Json
from . import asks
from .attempt import Attempt
from .operations import Claim
from .order import CAUGHT_UP
from .tools import InvalidArguments, Tool

PROMPT_ARGUMENT_BYTES = 2000
SHOWN_CALLS = 3
# An approval for one purpose also serves those before it.
_PURPOSES = ("call", "repeat", "divergence")


class Approval:
    """The approval of one call, if it needs one. `wanted` is whether its tool asks for it."""

    __slots__ = ("_call", "_claim", "_tool", "_wanted")

    def __init__(self, claim: Claim, call: Try, tool: Tool, wanted: bool) -> None:
        self._claim, self._call, self._tool, self._wanted = claim, call, tool, wanted

    async def open(self) -> AskState | None:
        """The ask that decides the call, or another call's that comes first. None if it may just run."""
        attempt, tool = self._claim.attempt, self._tool
        earlier = self._earlier()
        if earlier is not None and earlier.outcome in ("denied", "expired"):
            return earlier
        purpose = await self._purpose(earlier)
        if purpose == "divergence" and (first := _open_divergence(attempt)) and first is not earlier:
            return first  # A person approves the new path once.
        earlier = self._earlier()
        if earlier is None and purpose is None:
            return None
        # Version 1 did not say what an approval was for.
        was = earlier and (earlier.ask.purpose or (purpose if earlier.opened.scope is None else None))
        if earlier is not None and _PURPOSES.index(was or "call") >= _PURPOSES.index(purpose or "call"):
            if asks.stands(earlier, tool.approver):
                return earlier
            if earlier.outcome is None and earlier.ask.approver == tool.approver and earlier.ask.purpose:
                return self._claimed(earlier)
            if purpose is None and earlier.outcome is not None:
                return None
        elif earlier is not None:
            self.release()
            earlier = None
        return self._claimed(self._present(purpose or "call", earlier))

    async def wait(self) -> e.AskSettled | e.AnswerKept | None:
        """The decision on this call, or None if it needs none."""
        attempt = self._claim.attempt
        if not (self._wanted or attempt.turn.approvals or attempt.replay.has_doubts):
            return None
        while (state := await self.open()) is not None:
            await asks.wait_for_answer(attempt, self._claim.scope, state)
            if state.ask.call_id == self._call.id and state.outcome != "released":
                return state.settled
        return None

    def release(self) -> None:
        release_approval(self._claim.attempt, self._call.id)

    def _earlier(self) -> AskState | None:
        """An approval is for the arguments that were shown, whatever the call's key."""
        attempt, op = self._claim.attempt, self._claim.op
        state = attempt.turn.approvals.get(self._call.id)
        if state is not None and op.fingerprint(state.ask.args) != op.fingerprint(op.content):
            self.release()
            return None
        return None if state is None or asks.has_lapsed(attempt, state) else state

    async def _purpose(self, earlier: AskState | None) -> e.Purpose | None:
        attempt, tool = self._claim.attempt, self._tool
        missed = any(attempt.replay.missed_calls(tool.approver))
        if missed and earlier is not None and earlier.ask.purpose == "divergence":
            return "divergence"
        since, patient = trio.current_time(), True
        while (
            clearance := attempt.replay.clearance(self._claim.op, self._call, tool.approver, patient)
        ) == "wait":
            patient = await attempt.order.wait(CAUGHT_UP, since)
            if attempt.sealed:
                await attempt.refuse()
        if clearance != "run":
            return clearance
        always = (tool.name, tool.approver) in attempt.log.state.allowed.items()
        return "call" if self._wanted and not always else None

    def _present(self, purpose: e.Purpose, earlier: AskState | None) -> AskState:
        attempt, tool, op = self._claim.attempt, self._tool, self._claim.op
        prompt = f"Run {_shown(tool.name, op.content)}?"
        if repeated := attempt.replay.repeats(op):
            made = "was made in a turn that has been rewound"
            cut = "was cut off earlier, and may already have taken effect"
            prompt += f" The same call {made if repeated.ending == 'finished' else cut}."
        calls = islice(attempt.replay.missed_calls(tool.approver), SHOWN_CALLS)
        missed = [{"tool": each.name, "args": each.content} for each in calls]
        if purpose == "divergence":
            ran = "; ".join(_shown(each["tool"], each["args"]) for each in missed)
            prompt += f" This turn has run {ran}. It is now on another path, and may repeat that."
        question = asks.Question(
            kind="confirmation",
            prompt=prompt,
            schema=asks.YES_OR_NO,
            call_id=self._call.id,
            details={"earlier_calls": missed} if purpose == "divergence" else None,
            approver=tool.approver,
            purpose=purpose,
            tool=tool.name,
            args_schema=tool.schema,
        )
        return asks.present(attempt, question, earlier, tool.confirm_timeout, key="", scope=self._call.inner)

    def _claimed(self, state: AskState) -> AskState:
        attempt, tool = self._claim.attempt, self._tool
        errors = attempt.facilities.errors

        def problems(args: Json) -> Mapping[str, str]:
            try:
                tool.bind(values.clone(args))
            except InvalidArguments as error:
                return error.errors
            except Exception as error:
                return {"": errors.report(error, f"the check of the arguments of {tool.name}")}
            return {}

        attempt.waiting.unclaimed.pop(state.ask.id, None)
        attempt.waiting.checks[state.ask.id] = problems
        return state


def release_approval(attempt: Attempt, call_id: str) -> None:
    if (state := attempt.turn.approvals.get(call_id)) and state.outcome is None:
        attempt.emit(e.AskSettled, state.ask.id, "released")
        attempt.waiting.wake(state.ask.id)


def withdraw_divergence(attempt: Attempt) -> None:
    """If the replay was only slow, and has now caught up, nobody need approve a new path."""
    state = _open_divergence(attempt)
    if state is not None and not any(attempt.replay.missed_calls(state.ask.approver)):
        release_approval(attempt, state.ask.call_id or "")


def _open_divergence(attempt: Attempt) -> AskState | None:
    turn, unclaimed = attempt.turn, attempt.waiting.unclaimed
    found = (id for id, ask in turn.open_asks.items() if ask.purpose == "divergence" and id not in unclaimed)
    return turn.asks.get(next(found, ""))


def _shown(name: str, args: Json) -> str:
    data = orjson.dumps(args)
    shown = data.decode() if len(data) <= PROMPT_ARGUMENT_BYTES else f"{len(data):,} bytes of arguments"
    return f"{name} with {shown}"
