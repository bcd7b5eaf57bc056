"""The generated agents' tools. Each does what the caller's context says, and is told apart by it."""

from contextvars import ContextVar
from functools import cache

import kernel

body = ContextVar("body")

OPTIONS = {
    "confirmed": {"confirm": True},
    "idempotent": {"idempotent": True},
    "lossy": {"idempotent": True},
    "nesting": {"idempotent": True},
    "timed": {"timeout": 0.5},
}


async def first(what: str, after: str, amount: float, currency: str = "usd") -> object:
    return await body.get()(what)


async def second(what: str, after: str, amount: float, currency: str = "usd", memo: str = "") -> object:
    return await body.get()(what)


@cache
def make_tool(kind, edits=()):
    name, options = kind + "_new" * edits.count("rename"), OPTIONS.get(kind, {})
    if renames := edits.count("rename with an alias"):
        options = options | {"aliases": [name + "_too" * number for number in range(renames)]}
    function = second if "add a parameter" in edits else first
    return kernel.Tool(function, name=name + "_too" * renames, **options)


def arguments(what, after, edits=()):
    amount = 5 + edits.count("change an amount")
    args = {"what": what, "after": after, "amount": float(amount) if "write a float" in edits else amount}
    return args | {"currency": "usd"} if "spell out a default" in edits else args
