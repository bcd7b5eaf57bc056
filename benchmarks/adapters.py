"""What an adapter costs: the model turn on a framework's agent, with ours and with no durability at all.

With no arguments it prints a table. With a framework's name it is one measurement, in a process of its own.
"""

import argparse
import asyncio
import sys
from collections import defaultdict
from functools import partial
from typing import Any

import kernel

from . import harness
from .model_workload import Heard, RunTurn, lookup, model_options, time_turns
from .workload import scratch_file

# Each of these gives the agent through our adapter, and the same agent streaming with its history in memory.
Pair = tuple[Any, RunTurn]


def pydantic_ai(client: Any, responses: bool, past: dict[str, Any]) -> Pair:
    from pydantic_ai import Agent
    from pydantic_ai.models import openai as models
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = models.OpenAIResponsesModel if responses else models.OpenAIChatModel
    agent = Agent(kind("mock", provider=OpenAIProvider(openai_client=client)), tools=[lookup])

    async def bare(name: str, message: str, heard: Heard) -> None:
        async with agent.run_stream(message, message_history=past[name]) as run:
            async for text in run.stream_text(delta=True, debounce_by=None):
                heard(text)
        past[name] = run.all_messages()

    return kernel.adapters.from_pydantic_ai(agent), bare


def openai_agents(client: Any, responses: bool, past: dict[str, Any]) -> Pair:
    import agents as sdk

    sdk.set_tracing_disabled(True)
    kind = sdk.OpenAIResponsesModel if responses else sdk.OpenAIChatCompletionsModel
    agent = sdk.Agent("bench", model=kind("mock", client), tools=[sdk.function_tool(lookup)])

    async def bare(name: str, message: str, heard: Heard) -> None:
        run = sdk.Runner.run_streamed(agent, [*past[name], {"role": "user", "content": message}])
        async for event in run.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                heard(event.data.delta)
        past[name] = run.to_input_list()

    return kernel.adapters.from_openai_agents(agent), bare


def langchain(client: Any, responses: bool, past: dict[str, Any]) -> Pair:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model="mock", base_url=str(client.base_url), api_key="none", use_responses_api=responses
    )
    graph = create_agent(model, [lookup])

    async def bare(name: str, message: str, heard: Heard) -> None:
        given = {"messages": [*past[name], ("user", message)]}
        async for mode, part in graph.astream(given, stream_mode=["messages", "values"]):
            if mode == "values":
                past[name] = part["messages"]
            elif part[0].type == "AIMessageChunk":
                heard(part[0].text)

    return kernel.adapters.from_langchain(model, [lookup]), bare


FRAMEWORKS = {each.__name__: each for each in (pydantic_ai, openai_agents, langchain)}


async def measure(args: argparse.Namespace, path: str) -> None:
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=f"{args.url}/v1", api_key="none")
    agent, bare = FRAMEWORKS[args.system](client, args.api == "responses", defaultdict(list))
    if args.way == "bare":
        return await time_turns(bare, args)
    async with kernel.open_kernel(agent, store=path) as k:
        await time_turns(partial(run_turn, k), args, path)


async def run_turn(k: kernel.Kernel, name: str, message: str, heard: Heard) -> None:
    session = await k.session(name)
    async with session.subscribe(turn=await session.send(message)) as events:
        async for event in events:
            if type(event) is kernel.TextAdded:
                heard(event.text)


def table(rounds: int = 3, gap: float = 0.01, api: str = "chat") -> None:
    print("| Framework | CPU ms a turn, alone | With the adapter | Ratio | Bytes a turn |")
    print("|---|--:|--:|--:|--:|")
    with harness.server(harness.command(harness.OURS, "benchmarks.model_server", gap=gap)) as (url, _):
        for name in FRAMEWORKS:
            run = partial(
                harness.measure,
                harness.OURS,
                "adapters",
                name,
                url=url,
                gap=gap,
                api=api,
                sessions=20,
                turns=2,
            )
            bare, ours = harness.interleave(
                rounds, {way: partial(run, way=way) for way in ("bare", "ours")}
            ).values()
            alone, adapted, size = bare["cpu_ms"], ours["cpu_ms"], ours["bytes"]
            print(
                f"| {name} | {alone:.0f} | {adapted:.0f} | {adapted / alone:.2f}x | {size:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    if len(sys.argv) == 1:
        table()
    else:
        parser = model_options(__doc__)
        parser.add_argument("--way", choices=["bare", "ours"], default="ours")
        with scratch_file() as path:
            asyncio.run(measure(parser.parse_args(), path))
