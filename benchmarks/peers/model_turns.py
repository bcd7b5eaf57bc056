"""The model turn on `openai_agents`, `langgraph` or `pydantic_ai`, as their own guides write it."""

import argparse
import asyncio
from collections import defaultdict

from ..model_workload import Heard, lookup, model_options, pinned, time_turns
from ..workload import scratch_file


async def openai_agents(args: argparse.Namespace, path: str) -> None:
    """It stores the transcript, but cannot resume a turn."""
    import agents
    import openai

    agents.set_tracing_disabled(True)
    kind = {"chat": agents.OpenAIChatCompletionsModel, "responses": agents.OpenAIResponsesModel}[args.api]
    model = kind("mock", openai.AsyncOpenAI(base_url=f"{args.url}/v1", api_key="none"))
    agent, sessions = agents.Agent("bench", model=model, tools=[agents.function_tool(lookup)]), {}

    async def run(name: str, message: str, heard: Heard) -> None:
        if name not in sessions:
            sessions[name] = agents.SQLiteSession(name, path)
        async for event in agents.Runner.run_streamed(agent, message, session=sessions[name]).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                heard(event.data.delta)

    await time_turns(run, args, path)


async def langgraph(args: argparse.Namespace, path: str) -> None:
    """It stores a checkpoint after each node, and can resume from one."""
    from langchain.agents import create_agent
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    if args.api == "anthropic":
        from langchain_anthropic import ChatAnthropic

        model = ChatAnthropic(model="mock", base_url=args.url, api_key="none")
    else:
        from langchain_openai import ChatOpenAI

        responses = args.api == "responses"
        model = ChatOpenAI(
            model="mock", base_url=f"{args.url}/v1", api_key="none", use_responses_api=responses
        )

    async def run(name: str, message: str, heard: Heard) -> None:
        given, config = {"messages": [("user", message)]}, {"configurable": {"thread_id": name}}
        async for part, _ in graph.astream(given, config, stream_mode="messages", durability="sync"):
            if part.type == "AIMessageChunk":
                heard(part.text)

    async with AsyncSqliteSaver.from_conn_string(path) as checkpointer:
        graph = create_agent(model, [lookup], checkpointer=checkpointer)
        await time_turns(run, args, path)


async def pydantic_ai(args: argparse.Namespace, path: str) -> None:
    """It stores nothing."""
    from pydantic_ai import Agent

    if args.api == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        model = AnthropicModel("mock", provider=AnthropicProvider(base_url=args.url, api_key="none"))
    else:
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        kind = {"chat": OpenAIChatModel, "responses": OpenAIResponsesModel}[args.api]
        model = kind("mock", provider=OpenAIProvider(base_url=f"{args.url}/v1", api_key="none"))
    agent, histories = Agent(model, tools=[lookup]), defaultdict(list)

    async def run(name: str, message: str, heard: Heard) -> None:
        async with agent.run_stream(message, message_history=histories[name]) as result:
            async for piece in result.stream_text(delta=True, debounce_by=None):
                heard(piece)
        histories[name] = result.all_messages()

    await time_turns(run, args)


if __name__ == "__main__":
    args = pinned(model_options(__doc__).parse_args())
    systems = {system.__name__: system for system in (openai_agents, langgraph, pydantic_ai)}
    with scratch_file() as path:
        asyncio.run(systems[args.system](args, path))
