"""A kernel for a test to SIGKILL, and the agents that it shares with the kernel that takes over."""

import json
import os
import sys
import time

import trio

import kernel


def process_agent(command):
    @kernel.tool
    async def work() -> kernel.ProcessResult:
        return await kernel.current_call().turn.run_process(command)

    async def agent(turn):
        await turn.call(work)

    return agent


def forking_agent(command):
    """As with a process pool, a fork holds copies of the kernel's files, and outlives it."""

    async def agent(turn):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(turn.run_process, command)
            await trio.to_thread.run_sync(open, "fork-now")
            if (pid := os.fork()) == 0:
                time.sleep(200)
                os._exit(0)
            with open("fork-pid", "w") as file:
                file.write(str(pid))
            await turn.say("forked")

    return agent


def mcp_agent(server):
    """Its input is a tool's name and then its arguments."""

    async def agent(turn):
        name, _, args = turn.input.partition(" ")
        tools = {tool.name: tool for tool in await server.tools(turn)}
        await turn.say(str(await turn.call(tools[name], json.loads(args or "{}"))))

    return agent


AGENTS = {
    "process": process_agent,
    "forking": forking_agent,
    "acp": lambda command: kernel.AcpAgent(command),
    "approved acp": lambda options: kernel.AcpAgent(**options),
    "mcp": lambda server: mcp_agent(kernel.McpServer(server, confirm=False)),
}


async def main(sort, command, text, until):
    async with kernel.open_kernel(AGENTS[sort](command), store="sessions.db") as k:
        session = await k.session("s")
        turn_id = await session.send(text)
        async with session.subscribe(turn=turn_id) as events:
            async for event in events:
                if sort.startswith("approved") and isinstance(event, kernel.AskOpened):
                    await session.answer(event.ask_id, True)
                if type(event).__name__ == until:
                    print(turn_id, flush=True)
                    await trio.sleep_forever()


if __name__ == "__main__":
    trio.run(main, *json.loads(sys.argv[1]))
