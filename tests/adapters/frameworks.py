"""The same agent in each framework, written in that framework's way."""

import ssl
from contextlib import asynccontextmanager

import kernel

INSTRUCTIONS = "You run a shop."
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading certificates would take longer than a test.


def client_for(model):
    import httpx2
    from openai import AsyncOpenAI

    http = httpx2.AsyncClient(verify=_TLS, transport=getattr(model, "transport", None))
    return AsyncOpenAI(base_url=model.url, api_key="k", max_retries=0, http_client=http)


def pydantic_model(model):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client_for(model)))


def openai_model(model):
    import agents

    agents.set_tracing_disabled(True)
    return agents.OpenAIChatCompletionsModel("m", client_for(model))


def langchain_model(model):
    from langchain_openai import ChatOpenAI

    client = client_for(model)
    clients = {"async_client": client.chat.completions, "root_async_client": client, "client": client}
    return ChatOpenAI(model="m", base_url=model.url, api_key="k", **clients)


def pydantic_ai(model, tools, approve, output, **options):
    from pydantic_ai import Agent, Tool

    tools = [Tool(tool, requires_approval=tool in approve) for tool in tools]
    agent = Agent(pydantic_model(model), system_prompt=INSTRUCTIONS, tools=tools, output_type=output or str)
    return kernel.adapters.from_pydantic_ai(agent, **options)


def openai_agents(model, tools, approve, output, **options):
    from agents import Agent, function_tool

    tools = [function_tool(tool, needs_approval=tool in approve) for tool in tools]
    agent = Agent(
        "shop", instructions=INSTRUCTIONS, model=openai_model(model), tools=tools, output_type=output
    )
    return kernel.adapters.from_openai_agents(agent, **options)


def langchain(model, tools, approve, output, **options):
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    return kernel.adapters.from_langchain(
        langchain_model(model),
        tools,
        system_prompt=INSTRUCTIONS,
        middleware=[HumanInTheLoopMiddleware({tool.__name__: True for tool in approve})],
        response_format=output,
        **options,
    )


def build(framework, model, tools=(), approve=(), output=None, **options):
    return globals()[framework](model, [*tools, *approve], approve, output, **options)


@asynccontextmanager
async def chatting(agent, store=":memory:", **limits):
    """Leaving the block leaves a running turn to the next kernel on that store."""
    async with kernel.open_kernel(agent, store=store, limits=kernel.Limits(drain_seconds=0, **limits)) as k:
        yield await k.session("s")


async def ask(session, text="hi", **options):
    return await session.wait(await session.send(text, **options))


async def question(session, skip=()):
    """The next open ask. Fails if the turn ends first."""
    async with session.subscribe(after=0) as events:
        async for event in events:
            snapshot = await session.snapshot()
            if asks := [each for each in snapshot.asks if each.id not in skip]:
                return asks[0]
            assert snapshot.status != "idle" or not isinstance(event, kernel.TurnEnded), snapshot.turns[-1]


async def last_turn(session):
    return await session.wait((await session.snapshot()).turns[-1].id)


async def across_a_restart(agent, directory, answers=(True,), text="hi"):
    """Run a turn, with a restart at each ask. Gives the turn and the asks."""
    store, asks = directory / "s.db", []
    async with chatting(agent, store) as session:
        await session.send(text)
        await question(session)
    for number, answer in enumerate(answers, 1):
        async with chatting(agent, store) as session:
            asks.append(await question(session))
            await session.answer(asks[-1].id, answer)
            if number == len(answers):
                return await last_turn(session), asks
            await question(session)
