"""`turn-kernel asks`"""

import sys
from argparse import Namespace

from attrs import asdict

from ..core.records import Ask
from ..core.values import check_count
from .sessions import PAGE, local_time, open_target, print_table
from .terminal import one_line, print_json


async def run(args: Namespace) -> None:
    limit = sys.maxsize if args.limit is None else check_count(args.limit, "--limit")
    found: list[Ask] = []
    after = None
    async with open_target(args, write=False) as k:
        while len(found) < limit and (page := await k.asks(after=after, limit=min(PAGE, limit))):
            found += [ask for ask in page if args.owner in (None, ask.owner)]
            after = page[-1].cursor
    del found[limit:]
    if args.json:
        return print_json([asdict(ask, recurse=False) for ask in found])
    print_table(
        ("SESSION", "ASK", "OPENED", "APPROVER", "PROMPT"),
        [
            (
                ask.session or "",
                ask.id,
                local_time(ask.opened_at),
                ask.approver or "-",
                one_line(ask.prompt, 80),
            )
            for ask in found
        ],
    )
