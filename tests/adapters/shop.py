"""Tools that note what they do. As a program: an agent that waits to be killed."""

import asyncio
import sys
from pathlib import Path
from types import SimpleNamespace

import kernel
from tests.adapters.frameworks import build


class Shop:
    def __init__(self, journal=None):
        self.done, self.ids = [], []
        self.stuck, self.go_on = asyncio.Event(), asyncio.Event()

        def note(what):
            self.done.append(what)
            self.ids.append(kernel.current_call().id)
            if journal:
                with journal.open("a") as file:
                    print(what, file=file)

        async def lookup(order: str) -> dict:
            """Look up an order."""
            note(f"lookup {order}")
            return {"order": order, "total": 24}

        async def charge(order: str) -> str:
            """Charge for an order."""
            note(f"charge {order}")
            if order == "broken":
                raise ConnectionError("postgres://shop:hunter2@db")
            if order == "stuck":
                self.stuck.set()
                await self.go_on.wait()
            return f"charged {order}"

        def refund(order: str, amount: int) -> str:
            """Refund an order."""
            note(f"refund {order} {amount!r}")
            return f"refunded {amount}"

        self.lookup, self.charge, self.refund = lookup, charge, refund

    def agent(self, framework, model, **options):
        return build(framework, model, [self.lookup, self.charge], [self.refund], **options)


async def main(framework, url, directory):
    shop = Shop(directory / "journal")
    agent = shop.agent(framework, SimpleNamespace(url=url))
    async with kernel.open_kernel(agent, store=directory / "s.db") as k:
        session, other = await k.session("s"), await k.session("other")
        async with other.subscribe(turn=await other.send("refund")) as events:
            await anext(event async for event in events if isinstance(event, kernel.AskOpened))
        await session.send("charge")
        await shop.stuck.wait()
        print("ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], Path(sys.argv[3])))
