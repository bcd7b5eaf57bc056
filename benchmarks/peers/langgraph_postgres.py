"""The standard turn on LangGraph's PostgreSQL checkpointer, in pipeline mode, which beats a pool."""

import argparse
import asyncio

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from ..workload import options
from .langgraph_turns import run


async def main(args: argparse.Namespace) -> None:
    async with AsyncPostgresSaver.from_conn_string(args.store) as checkpointer:
        await checkpointer.setup()
    async with AsyncPostgresSaver.from_conn_string(args.store, pipeline=True) as checkpointer:
        await run(args, checkpointer)


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--store", required=True)
    asyncio.run(main(parser.parse_args()))
