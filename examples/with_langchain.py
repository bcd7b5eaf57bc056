"""A LangChain agent whose turns survive a crash. Needs the `langchain` extra, and your model's package.

    MODEL=openai:gpt-5 turn-kernel serve --asyncio examples.with_langchain:agent

Talk to it with `turn-kernel chat`, and ask for a refund.
"""

import os

from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime, tool

import kernel


@tool
async def refund(order: str, amount: int, runtime: ToolRuntime[str]) -> str:
    """Refund an amount on an order."""
    return f"refunded {amount} on {order} to {runtime.context}"


agent = kernel.adapters.from_langchain(
    os.environ["MODEL"],
    [refund],
    system_prompt="You help a shop's customers.",
    middleware=[HumanInTheLoopMiddleware({"refund": True})],
    context=lambda turn: turn.session_name,
)
