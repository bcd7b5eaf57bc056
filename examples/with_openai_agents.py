"""OpenAI Agents SDK agents, with a handoff, whose turns survive a crash. Needs the `openai-agents` extra.

    MODEL=gpt-5 turn-kernel serve --asyncio examples.with_openai_agents:agent

Talk to it with `turn-kernel chat`, and ask for a refund.
"""

import os

from agents import Agent, RunContextWrapper, function_tool

import kernel


@function_tool(needs_approval=True)
async def refund(ctx: RunContextWrapper[str], order: str, amount: int) -> str:
    """Refund an amount on an order."""
    return f"refunded {amount} on {order} to {ctx.context}"


model = os.environ["MODEL"]
billing = Agent("billing", instructions="You make refunds.", model=model, tools=[refund])
desk = Agent("desk", instructions="You greet customers.", model=model, handoffs=[billing])

agent = kernel.adapters.from_openai_agents(desk, context=lambda turn: turn.session_name)
