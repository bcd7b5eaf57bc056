"""Each tool as a call, and each interrupt as an ask."""

import copy
import traceback
from collections.abc import Mapping
from typing import Any

from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.messages import (
    HumanMessage,
    ToolMessage,
)
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, interrupt

from ...core import results
from ...core.errors import AskDeclined, AskExpired, ToolFailed
from ...core.values import Json
from ..recorder import Recorder, ToolUse, shadowed, unrecordable
from ..stored import Outcome
from .messages import pack, tool_message, unpack
from .running import active_run, inside_record


async def answer_to(recorder: Recorder, stop: Any, use: ToolUse | None = None) -> Json:
    value = results.as_json(stop.value)
    return await recorder.ask(results.for_model(value)[0], stop.response_schema, value, use)


def without_approvals(middleware: Any, reviews: dict[str, Any]) -> Any:
    """Move the approvals that a middleware asks for to `reviews`. Returns it, if it has more to do."""
    if type(middleware) is not HumanInTheLoopMiddleware:
        return middleware
    rules = middleware.interrupt_on
    reviews.update({name: rule for name, rule in rules.items() if "approve" in rule["allowed_decisions"]})
    rest = {name: rule for name, rule in rules.items() if name not in reviews}
    return shadowed(middleware, interrupt_on=rest) if rest else None


class Calls(AgentMiddleware[Any, Any, Any]):
    """Outermost, so that other middleware is part of the call: it sees real errors, and runs once."""

    def __init__(self, reviews: Mapping[str, Any]) -> None:
        self._reviews = reviews
        self._schemas: dict[str, Json] = {}

    async def abefore_model(self, state: Any, runtime: Any) -> Any:
        recorder = active_run.get().recorder
        for id, text in (steering := await recorder.steering()).items():
            recorder.gives(id, text)
        return (
            {"messages": [HumanMessage(text, id=id) for id, text in steering.items()]} if steering else None
        )

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        call, active = request.tool_call, active_run.get()
        id, name, recorder = call["id"], call["name"], active.recorder
        review, raised = self._reviews.get(name), []
        if name not in self._schemas and request.tool is not None:
            self._schemas[name] = convert_to_openai_tool(request.tool)["function"]["parameters"]
        use = active.resumed.get(id) or ToolUse(
            id,
            name,
            call["args"],
            self._schemas.get(name, {"type": "object"}),
            confirm=review is not None and bool(review.get("when", bool)(request)),
            correctable=review is None or "edit" in review["allowed_decisions"],
        )

        async def run(args: Json) -> Outcome:
            inside_record.set(True)
            try:
                return _outcome(id, await handler(request.override(tool_call=call | {"args": args})))
            except GraphInterrupt as pause:
                frames = traceback.walk_tb(pause.__traceback__)
                if any(frame.f_globals["__name__"].startswith("langgraph.pregel") for frame, _ in frames):
                    raise unrecordable(
                        f"the graph that {name!r} paused", "run it with turn.delegate"
                    ) from None
                raised.append(pause)
                [stop] = pause.args[0]
                return Outcome(
                    "paused", results.as_json(stop.value), {"schema": stop.response_schema, "args": args}
                )

        outcome = await recorder.call(use, run)
        if outcome.kind == "paused":
            pause = raised[0] if raised else _interrupt_again(outcome)
            try:
                active.answers[pause.args[0][0].id] = await answer_to(recorder, pause.args[0][0], use)
            except (AskDeclined, AskExpired) as error:
                return tool_message(id, name, Outcome("denied", f"This call did not go on: {error}."))
            active.resumed[id] = use._replace(args=outcome.extra["args"], confirm=False)
            raise pause
        if outcome.kind == "failed":  # It ends the run, as the tool's own error would have.
            raise ToolFailed(f"{name}: {outcome.value}")
        message = tool_message(id, name, outcome)
        recorder.gives(id, message.content)
        if outcome.extra is None:
            return message
        result = unpack(outcome.extra)
        for each in _answers_in(result, id):
            each.content = message.content
        return result


def _answers_in(result: Any, id: str) -> list[ToolMessage]:
    if isinstance(result, list | tuple):
        return [message for each in result for message in _answers_in(each, id)]
    if isinstance(result, Command):
        return _answers_in(
            result.update.get("messages") if isinstance(result.update, dict) else result.update, id
        )
    return [result] if isinstance(result, ToolMessage) and result.tool_call_id == id else []


def _outcome(id: str, result: Any) -> Outcome:
    """A result that is more than content, such as a `Command`, is kept beside its content."""
    result = copy.deepcopy(result)
    [message] = _answers_in(result, id)[:1] or [ToolMessage("", tool_call_id=id)]
    content, message.content = message.content, ""
    extra = None if message is result and message.artifact is None else pack(result)
    return Outcome("completed" if message.status == "success" else "error", content, extra)


def _interrupt_again(outcome: Outcome) -> GraphInterrupt:
    """In a replay, pause the graph as the tool did, past the interrupts that already have answers."""
    try:
        while True:
            interrupt(outcome.value, response_schema=outcome.extra["schema"])
    except GraphInterrupt as pause:
        return pause
