"""A shop's assistant that looks orders up freely, and refunds only with a person's approval.

    python examples/assistant.py openai NAME [BASE_URL]
    python examples/assistant.py anthropic NAME

Kill it at any point, even while it waits for an approval. Run it again, and the turn carries on.
"""

import sys

import trio

import kernel

MODELS = {"openai": kernel.models.OpenAI, "anthropic": kernel.models.Anthropic}
ORDERS = {"A-17": {"item": "teapot", "price": 24}, "B-52": {"item": "kettle", "price": 39}}


@kernel.tool(idempotent=True)
async def look_up(order: str) -> dict:
    """Find an order by its number, such as A-17."""
    if order not in ORDERS:
        raise kernel.ToolFailed(f"there is no order {order}")
    return ORDERS[order]


@kernel.tool(confirm=True)
async def refund(order: str, amount: int) -> str:
    """Refund an amount on an order."""
    # A payment service would take this id as its idempotency key.
    return f"refunded {amount} on {order}, reference {kernel.current_call().id}"


async def read(prompt):
    print(prompt, end="", flush=True)
    # Unbuffered, because a thread that is left waiting would hold the buffer's lock at exit.
    line = await trio.to_thread.run_sync(sys.stdin.buffer.raw.readline, abandon_on_cancel=True)
    if not line:
        raise EOFError
    return line.decode(errors="replace").strip()


def printable(text):
    return "".join(letter for letter in text if letter.isprintable() or letter in "\n\t")


async def follow(session, turn_id):
    async with session.subscribe(turn=turn_id) as events:
        async for event in events:
            match event:
                case kernel.TextAdded():
                    print(printable(event.text), end="", flush=True)
                case kernel.TextRemoved() | kernel.AttemptEnded():
                    print("\n[starting over]")
                case kernel.AskOpened() if any(a.id == event.ask_id for a in (await session.snapshot()).asks):
                    answer = await read(f"\n{printable(event.prompt)} [y/N] ")
                    await session.answer(event.ask_id, answer.lower() in ("y", "yes"))
                case kernel.TurnEnded():
                    print(f"\n[{printable(event.error)}]" if event.error else "")


async def main(provider, name, base_url=None):
    # OpenAI's own models work best through Responses, and other servers through Chat Completions.
    kind = kernel.models.OpenAIResponses if (provider, base_url) == ("openai", None) else MODELS[provider]
    model = kind(name, base_url=base_url)
    assistant = kernel.Assistant(model, tools=[look_up, refund], system="You help a shop's customers.")
    async with kernel.open_kernel(assistant, store="shop.db") as k:
        session = await k.session("counter")
        for turn in (await session.snapshot()).turns:
            if turn.ended_at is None:
                await follow(session, turn.id)
        while text := await read("> "):
            await follow(session, await session.send(text))


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4) or sys.argv[1] not in MODELS:
        sys.exit(__doc__)
    try:
        trio.run(main, *sys.argv[1:])
    except (EOFError, KeyboardInterrupt):
        print()
    except kernel.KernelError as error:
        sys.exit(str(error))
