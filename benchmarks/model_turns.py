"""The model turn on our `Assistant` with default settings, under `trio` or `asyncio`, or `served`."""

import argparse

import anyio

import kernel

from .model_workload import Heard, lookup, model_options, pinned, time_turns
from .workload import TOKEN, scratch_file


def assistant(api: str, url: str) -> kernel.Assistant:
    model, base_url = {
        "chat": (kernel.models.OpenAI, f"{url}/v1"),
        "responses": (kernel.models.OpenAIResponses, f"{url}/v1"),
        "anthropic": (kernel.models.Anthropic, url),
    }[api]
    return kernel.Assistant(model("mock", base_url=base_url, api_key="none"), tools=[kernel.tool(lookup)])


async def main(args: argparse.Namespace, path: str) -> None:
    async def run(name: str, message: str, heard: Heard) -> None:
        session = await k.session(name)
        async with session.subscribe(turn=await session.send(message)) as events:
            async for event in events:
                if type(event) is kernel.TextAdded:
                    heard(event.text)

    async with kernel.open_kernel(assistant(args.api, args.url), store=path) as k:
        if args.system == "served":
            async with kernel.serve(k, token=TOKEN) as served:
                print(served.url, flush=True)
                await anyio.sleep_forever()
        await time_turns(run, args, path)


if __name__ == "__main__":
    parser = model_options(__doc__)
    parser.add_argument("--store", help="by default, a new SQLite file")
    args = pinned(parser.parse_args())
    with scratch_file() as path:
        anyio.run(main, args, args.store or path, backend="asyncio" if args.system == "asyncio" else "trio")
