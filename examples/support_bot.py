"""A support bot that looks up orders and refunds them, the large ones once approved. It needs no model.

    turn-kernel serve examples.support_bot:agent
    turn-kernel chat                # then say: refund A-17

Kill the server at any point and start it again: the turn carries on, and no order is refunded twice.
"""

import re
import sqlite3
from contextlib import closing
from typing import Annotated

import attrs

import kernel

ORDERS = {"A-17": ("a kettle", 24.50), "B-42": ("a desk lamp", 61.00), "D-3": ("a mug", 8.00)}


@attrs.frozen
class Order:
    number: str
    item: str
    price: float


@attrs.frozen
class WhichOrder:
    number: Annotated[str, "Such as A-17"] = attrs.field()

    @number.validator
    def _exists(self, attribute: object, value: str) -> None:
        if value.upper() not in ORDERS:
            raise ValueError("we have no such order")


@kernel.tool(idempotent=True)
async def look_up(number: str) -> Order:
    """Find an order."""
    if number not in ORDERS:
        raise kernel.ToolFailed(f"we have no order {number}")
    return Order(number, *ORDERS[number])


# Small refunds go straight through. Only a manager or the operator can approve a large one.
@kernel.tool(
    confirm=lambda amount: amount > 20, approver="manager", confirm_timeout=7 * 86400, idempotent=True
)
def refund(number: str, amount: float) -> bool:
    """Refund an order. Returns False if it had already been refunded."""
    # The call's id is the same in every attempt, which is what makes this safe to run again.
    call_id = kernel.current_call().id
    with closing(sqlite3.connect("refunds.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (number PRIMARY KEY, amount, call_id)")
        db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (number, amount, call_id))
        (refunded_by,) = db.execute("SELECT call_id FROM refunds WHERE number = ?", (number,)).fetchone()
    return bool(refunded_by == call_id)


async def agent(turn: kernel.Turn) -> None:
    try:
        named = re.search(r"\b[A-Z]-\d+\b", turn.input.upper())
        number = named[0] if named else (await turn.ask("Which order is this about?", WhichOrder)).number
        order = await turn.call(look_up, {"number": number.upper()})
        await turn.say(f"Order {order.number} is {order.item}, at ${order.price:.2f}. ")
        if "refund" not in turn.input.lower():
            await turn.say("Ask for a refund if you want one.")
        elif await turn.call(refund, {"number": order.number, "amount": order.price}):
            await turn.say("The refund is on its way.")
        else:
            await turn.say("It has already been refunded.")
    except (kernel.AskDeclined, kernel.AskExpired):
        await turn.say("Come back when you have the order's number.")
    except kernel.ToolDenied as error:
        await turn.say(f"The refund was not approved ({error}).")
    except kernel.ToolFailed as error:
        await turn.say(f"Sorry, that did not work ({error}).")
