"""Each tool, output function and deferred call as a call."""

from dataclasses import dataclass, field, replace
from typing import Any

import pydantic_ai as ai
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import SkipToolExecution, ToolFailedError, ToolRetryError
from pydantic_core import to_jsonable_python

from ...core.errors import AskDeclined, AskExpired, ToolFailed
from ...core.results import for_model
from ...core.values import Json
from ..recorder import Recorder, Run, ToolUse
from ..stored import Outcome

_RETURNS: TypeAdapter[Any] = TypeAdapter(
    list[ai.ToolReturn], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)
_PART_OF_THE_RUN = ("tool-search", "capability-load")


def returned_by(outcome: Outcome) -> Any:
    [returned] = _RETURNS.validate_python([{"return_value": outcome.value, **(outcome.extra or {})}])
    if outcome.note:
        value = returned.return_value
        returned.return_value = outcome.note + value if isinstance(value, str) else [outcome.note, value]
    return returned


@dataclass
class Deferrals(AbstractCapability[Any]):
    """Innermost, so that the agent's own handlers of deferred calls come first."""

    recorder: Recorder
    unasked: set[str]  # The calls that `Calls` must have a person approve.

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def handle_deferred_tool_calls(
        self, ctx: ai.RunContext[Any], *, requests: ai.DeferredToolRequests
    ) -> ai.DeferredToolResults:
        # The framework may go on, because the kernel holds each of these calls until a person approves it.
        self.unasked.update(call.tool_call_id for call in requests.approvals)
        results = {call.tool_call_id: await self._from_a_person(call) for call in requests.calls}
        return requests.build_results(approve_all=True, calls=results)

    async def _from_a_person(self, call: ai.ToolCallPart) -> Any:
        name = call.tool_name

        async def run(args: Json) -> Outcome:
            prompt = f"What is the result of {name} with {for_model(args)[0]}?"
            try:
                return Outcome(
                    "completed", await self.recorder.ask(prompt, {}, {"tool": name, "args": args}, use)
                )
            except (AskDeclined, AskExpired) as error:
                return Outcome("error", str(error))

        use = ToolUse(call.tool_call_id, name, call.args_as_dict(), idempotent=True)
        outcome = await self.recorder.call(use, run)
        return returned_by(outcome) if outcome.kind == "completed" else ai.ToolFailed(outcome.value)


@dataclass
class Calls(AbstractCapability[Any]):
    """Outermost: other capabilities' hooks are part of the call, so they see real errors and run once."""

    recorder: Recorder
    unasked: set[str]
    _outputs: list[object] = field(default_factory=list)

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def wrap_tool_execute(
        self, ctx: ai.RunContext[Any], *, call: ai.ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        confirm = call.tool_call_id in self.unasked
        # The framework's own tools, such as its tool search, only change the run, so a replay needs them.
        if not confirm and (tool_def.durable is False or tool_def.tool_kind in _PART_OF_THE_RUN):
            return await handler(args)
        use = ToolUse(
            call.tool_call_id, call.tool_name, call.args_as_dict(), tool_def.parameters_json_schema, confirm
        )
        ran = False

        async def run(given: Json) -> Outcome:
            nonlocal ran
            ran, valid = True, args
            if given != use.args:
                assert ctx.tool_manager is not None
                checked = await ctx.tool_manager.validate_tool_call(replace(call, args=given), approved=True)
                if checked.validation_error:
                    raise checked.validation_error
                valid = checked.validated_args
            return _completed(await handler(valid))

        outcome = _steered(await self.recorder.call(use, _steering_as_values(run)), call.tool_name)
        if ran and outcome.kind == "completed":
            return returned_by(outcome)
        raise SkipToolExecution(returned_by(outcome))  # Which counts the call against the run's limit.

    async def wrap_output_process(
        self, ctx: ai.RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        """An output function can act, as a tool can."""
        if not output_context.has_function:
            return await handler(output)
        call, name = output_context.tool_call, output_context.function_name or "output"
        given = call.args_as_dict() if call else {"output": to_jsonable_python(output)}

        async def run(_: Json) -> Outcome:
            self._outputs.append(await handler(output))
            return Outcome("completed", to_jsonable_python(self._outputs[-1]))

        use = ToolUse(call and call.tool_call_id, name, given, correctable=False)
        outcome = _steered(await self.recorder.call(use, _steering_as_values(run)), name)
        if outcome.kind != "completed":
            raise ai.ModelRetry(outcome.value)
        return self._outputs.pop() if self._outputs else outcome.value


def _completed(result: object) -> Outcome:
    whole = result if isinstance(result, ai.ToolReturn) else ai.ToolReturn(result)
    [fields] = _RETURNS.dump_python([whole], mode="json")
    extra = {name: fields[name] for name in ("content", "metadata", "tools") if fields[name] is not None}
    return Outcome("completed", fields["return_value"], extra or None)


def _steering_as_values(run: Run) -> Run:
    async def caught(args: Json) -> Outcome:
        try:
            return await run(args)
        except SkipToolExecution as skip:
            return _completed(skip.result)
        except (ai.ModelRetry, ToolRetryError) as error:
            return Outcome("retry", str(error))
        except ValidationError as error:
            return Outcome("retry", error.json(include_url=False, include_input=False, include_context=False))
        except (ai.ToolFailed, ToolFailedError) as error:
            return Outcome("error", str(error))
        except (ai.ApprovalRequired, ai.CallDeferred) as pause:
            wants = "approval" if isinstance(pause, ai.ApprovalRequired) else "result"
            return Outcome("paused", wants, to_jsonable_python(pause.metadata))

    return caught


def _steered(outcome: Outcome, name: str) -> Outcome:
    """Raise what the tool did."""
    match outcome.kind:
        case "retry":
            raise ai.ModelRetry(outcome.note + outcome.value)
        case "error":
            raise ai.ToolFailed(outcome.note + outcome.value)
        case "paused":
            raise (ai.ApprovalRequired if outcome.value == "approval" else ai.CallDeferred)(outcome.extra)
        case "failed":  # It ends the run, as the tool's own error would have.
            raise ToolFailed(f"{name}: {outcome.value}")
    return outcome
