"""An assistant that waits to be killed. Arguments: the dialect, the mock's address and a directory."""

import sys
from pathlib import Path

import trio

import kernel


def tools_for(directory):
    @kernel.tool
    async def charge(order: str) -> str:
        with (directory / "charges").open("a") as file:
            print(order, file=file)
        if order == "stuck":
            print("stuck", flush=True)
            await trio.sleep_forever()
        return f"charged {order}"

    return [charge]


async def main(dialect, url, directory):
    name = {"openai": "OpenAI", "anthropic": "Anthropic", "responses": "OpenAIResponses"}[dialect]
    model = getattr(kernel.models, name)("m", base_url=url)
    agent = kernel.Assistant(model, tools=tools_for(Path(directory)))
    async with kernel.open_kernel(agent, store=Path(directory, "s.db")) as k:
        session = await k.session("s")
        async with session.subscribe(turn=await session.send("Charge them.")) as events:
            async for event in events:
                if isinstance(event, kernel.TextAdded) and "Half" in event.text:
                    print("speaking", flush=True)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
