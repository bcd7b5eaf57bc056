"""turn-kernel as a library: one turn, with a tool that needs approval.

python examples/library.py
"""

import trio

import kernel


@kernel.tool(confirm=True)
async def refund(order: str) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


async def agent(turn: kernel.Turn) -> None:
    await turn.say("Checking… ")
    await turn.say(await turn.call(refund, {"order": turn.input}))


async def main() -> None:
    async with kernel.open_kernel(agent, store="library.db") as k:
        session = await k.session("demo")
        turn_id = await session.send("A-17")
        async with session.subscribe(turn=turn_id) as events:
            async for event in events:
                match event:
                    case kernel.AskOpened():
                        print(f"\n{event.prompt} Approving.")
                        await session.answer(event.ask_id, True)
                    case kernel.TextAdded():
                        print(event.text, end="")
                    case kernel.TurnEnded():
                        print(f"\n[{event.status}]")


if __name__ == "__main__":
    trio.run(main)
