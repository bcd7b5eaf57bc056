"""The model behind the simulated Assistant. It checks each transcript that it is shown."""

import orjson
import trio

import kernel
from kernel.core.events import StepRecorded
from kernel.models import AssistantMessage, ModelError, ToolCall, ToolResult, UserMessage
from tests.sim.runs import current_run


async def converse(run, turn, assistant):
    run.said = run.heard = None
    # Counted here, because the Assistant goes on before a reply is on disk.
    run.replies = sum(isinstance(event, StepRecorded) for event in run.story.events)
    await assistant(turn)
    run.said = "".join(f"reply {number} " for number in range(run.replies))


async def reply(request):
    """Call the script's tools at once, repeat any whose outcome is unknown, and finish."""
    run = current_run.get()
    number, messages = run.replies, request.messages
    _check_legal(run, messages)
    shown = sum(isinstance(m, AssistantMessage) and m.text == f"reply {number - 1} " for m in messages)
    run.expect(shown or not number or run.ghost, "P7", f"the model is asked again for reply {number - 1}")
    names = run.story.view.accepted.input.split()[1:]
    if "retry" in names or len(names) == 3:
        await trio.sleep(0.1)
        if not run.model_failed:
            run.model_failed = True
            return ["half a reply", ModelError("overloaded", retryable=True, retry_after=0.5)]
    calls = []
    if number == 0:
        tools = [spec.name for spec in request.tools]
        for n, name in enumerate(names):
            tool = name if name in tools else tools[len(name) % len(tools)]
            calls.append(ToolCall(tool, orjson.dumps({"place": f"{name}-{n}"}).decode()))
    elif number == 1:
        unknown = {m.call_id for m in messages if isinstance(m, ToolResult) and "unknown" in m.text}
        last = next(m for m in reversed(messages) if isinstance(m, AssistantMessage))
        calls = [ToolCall(call.name, call.arguments) for call in last.calls if call.id in unknown]
    run.replies += 1
    return [f"reply {number} ", *calls, kernel.Usage(3, 2)]


def _check_legal(run, messages):
    due, ids, legal = [], [], isinstance(messages[0], UserMessage)
    for message in messages:
        if isinstance(message, ToolResult):
            legal &= due[:1] == [message.call_id] and bool(message.text)
            del due[:1]
        else:
            legal &= not due
            due = [call.id for call in getattr(message, "calls", ())]
            ids += due
            legal &= bool(message.text or due)
    legal &= not due and len(ids) == len(set(ids)) and not isinstance(messages[-1], AssistantMessage)
    run.expect(legal, "P5", f"the model is shown an illegal transcript: {messages}")
