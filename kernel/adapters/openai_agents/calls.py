"""Each function tool and handoff as a call."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import agents as sdk
import orjson
from agents.tool import (
    get_function_tool_origin,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from openai.types.responses import ResponseFunctionToolCall

from ...core.errors import ToolFailed
from ...core.values import Json
from ..recorder import Recorder, ToolUse, shadowed, unrecordable
from ..stored import Outcome

# The provider runs these while it replies, and they change nothing, so they are recorded with the reply.
_PART_OF_A_REPLY = (
    sdk.WebSearchTool,
    sdk.FileSearchTool,
    sdk.ToolSearchTool,
    sdk.ImageGenerationTool,
    sdk.CodeInterpreterTool,
)


def check_tools(tools: Iterable[Any]) -> None:
    for tool in tools:
        if not isinstance(tool, (sdk.FunctionTool, *_PART_OF_A_REPLY)):
            raise unrecordable(
                f"the {type(tool).__name__} {tool.name!r}", "use function tools or mcp_servers"
            )


def value_of(outcome: Outcome) -> Json:
    value = outcome.value
    if outcome.note and isinstance(parts := as_told("", value), str):
        return outcome.note + parts
    note = [{"type": "text", "text": outcome.note}]
    return (note + value if isinstance(value, list) else [*note, value]) if outcome.note else value


def as_told(id: str, value: Json) -> Json:
    call = ResponseFunctionToolCall.model_construct(call_id=id, name="", arguments="", type="function_call")
    return sdk.ItemHelpers.tool_call_output_item(call, value)["output"]


class Calls:
    def __init__(self, recorder: Recorder, config: sdk.RunConfig) -> None:
        self.recorder, self._config = recorder, config
        self.unasked: set[str] = set()  # The calls that a person must approve.

    def tool(self, original: sdk.FunctionTool) -> sdk.FunctionTool:
        inner, outer = copy.copy(original), copy.copy(original)
        on_error = resolve_function_tool_failure_error_function(original)
        if on_error is sdk.default_tool_error_function:
            set_function_tool_failure_error_function(inner, None)  # So that the call is recorded as failed.
        origin = get_function_tool_origin(original)

        async def invoke(context: Any, arguments: str) -> Any:
            try:
                args = orjson.loads(arguments.strip() or "{}")
            except ValueError:
                args = None
            if not isinstance(args, dict):
                return "Error: the arguments must be a JSON object."

            async def run(given: Json) -> Outcome:
                context.run_config = self._config  # A nested run makes its own copies.
                context.tool_arguments = arguments if given == args else orjson.dumps(given).decode()
                try:
                    return Outcome(
                        "completed", _plain(await inner.on_invoke_tool(context, context.tool_arguments))
                    )
                except sdk.ModelBehaviorError as error:
                    if on_error is None or not error.message.startswith("Invalid JSON input"):
                        raise
                    return Outcome("error", f"Error: {error.message}")

            use = ToolUse(
                context.tool_call_id,
                original.qualified_name,
                args,
                original.params_json_schema,
                confirm=context.tool_call_id in self.unasked,
                correctable=not original.tool_input_guardrails,
                # An agent's own replies and calls are recorded, so it goes on where it was.
                idempotent=origin is not None and origin.type == "agent_as_tool",
                screened=bool(original.tool_output_guardrails),
                timeout=original.timeout_seconds,
            )
            outcome = await self.recorder.call(use, run)
            if outcome.kind == "failed" and on_error is None:
                raise ToolFailed(f"{use.name}: {outcome.value}")
            self.recorder.gives(
                context.tool_call_id, as_told(context.tool_call_id, value := value_of(outcome))
            )
            return value

        # The kernel keeps the time, so that waiting for an approval does not count.
        outer.on_invoke_tool, outer.timeout_seconds = invoke, None
        return outer

    def handoff(self, given: Any, copy_of: Callable[[Any], Any]) -> Any:
        plain = isinstance(given, sdk.Agent)
        original: Any = sdk.handoff(given) if plain else given
        if (target := original._agent_ref and original._agent_ref()) is None:
            raise unrecordable(f"the Handoff {original.tool_name!r}", "make it with agents.handoff()")

        async def invoke(context: Any, arguments: str) -> Any:
            async def run(_: Json) -> Outcome:
                await original.on_invoke_handoff(context, arguments)
                return Outcome("completed", original.get_transfer_message(target))

            id = next((id for id, name in self.recorder.newest_calls if name == original.tool_name), None)
            use = ToolUse(id, original.tool_name, {"input": arguments}, correctable=False, idempotent=plain)
            outcome = await self.recorder.call(use, run)
            if outcome.kind not in ("completed", "interrupted"):
                raise ToolFailed(f"{use.name}: {outcome.value}")
            self.recorder.gives(id or "", outcome.value)
            return copy_of(target)

        return shadowed(original, on_invoke_handoff=invoke)


def _plain(result: object) -> Json:
    if isinstance(result, list | tuple):
        return [_plain(each) for each in result]
    media = (sdk.ToolOutputText, sdk.ToolOutputImage, sdk.ToolOutputFileContent)
    return result.model_dump(exclude_none=True) if isinstance(result, media) else result
