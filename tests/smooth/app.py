"""The agent that the tests serve from a real process. Its model does what the message says."""

from pathlib import Path

import trio

import kernel
from kernel.models import Scripted, ToolCall, ToolResult


@kernel.tool(confirm=True)
async def refund() -> str:
    with Path("refunds").open("a") as file:
        file.write("x")
    return "refunded"


async def model(request):
    last = request.messages[-1]
    if isinstance(last, ToolResult):
        return last.text
    if last.text == "hang" and not Path("go").exists():
        await trio.sleep_forever()
    calls = {
        "refund": ToolCall("refund"),
        "email": ToolCall("request_identity_intake", '{"fields": ["email"]}'),
    }
    return ["One moment. ", calls[last.text]] if last.text in calls else ["Hello, ", "you."]


agent = kernel.Assistant(Scripted(model), tools=[refund, *kernel.smooth.INTERACTION_TOOLS])
