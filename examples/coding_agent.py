"""A durable server for any coding agent that speaks the Agent Client Protocol.

    python examples/coding_agent.py "opencode acp" ~/projects

Each session gets its own child process, in a directory under the root. Kill this server in the middle of a
turn and start it again: no child is left behind, and the turn carries on.
"""

import argparse
import os
import signal

import trio

import kernel


async def main(command: str, root: str, port: int, passed: list[str]) -> None:
    agent = kernel.AcpAgent(command, env={name: os.environ[name] for name in passed})
    async with (
        kernel.open_kernel(agent, store="coding.db", roots=root) as k,
        kernel.serve(k, port=port, token=os.environ.get("TURN_KERNEL_TOKEN")) as server,
    ):
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            print(f"listening on {server.url}\nconsole at {server.console_url}", flush=True)
            await anext(signals)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", help="what starts the agent")
    parser.add_argument("root", nargs="?", default=".", help="where sessions may work")
    parser.add_argument("--port", type=int, default=8765)
    parser.add_argument("--env", action="append", default=[], help="a variable to pass on, such as its key")
    args = parser.parse_args()
    trio.run(main, args.command, args.root, args.port, args.env)
