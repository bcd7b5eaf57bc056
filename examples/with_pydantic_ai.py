"""A pydantic-ai agent whose turns survive a crash. Needs the `pydantic-ai` extra.

    MODEL=openai:gpt-5 turn-kernel serve --asyncio examples.with_pydantic_ai:agent

Talk to it with `turn-kernel chat`. Kill the server while a refund waits for you, and start it again.
"""

import os

from pydantic_ai import Agent, RunContext

import kernel

shop = Agent(os.environ["MODEL"], instructions="You help a shop's customers.", deps_type=str)


@shop.tool_plain
async def price(order: str) -> int:
    """What an order cost."""
    return 24


@shop.tool(requires_approval=True)
async def refund(ctx: RunContext[str], order: str, amount: int) -> str:
    """Refund an amount on an order."""
    return f"refunded {amount} on {order} to {ctx.deps}"


agent = kernel.adapters.from_pydantic_ai(shop, deps=lambda turn: turn.session_name, idempotent=["price"])
