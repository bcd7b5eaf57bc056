"""The real frameworks in the simulator, through crashes, Stop and answers."""

import asyncio
import json

import httpx2
import pytest

from kernel.testing import fuzz
from tests.adapters.frameworks import build
from tests.adapters.model import Model, Says, calls


def script_for(order):
    return [
        calls(("charge", {"order": order}), ("charge", {"order": f"{order} postage"}), text="Charging."),
        calls(("refund", {"order": order})),
        Says("That is all, and thank you for shopping with us today."),
    ]


@pytest.mark.slow
def test_nothing_is_done_twice(framework):
    total = []

    def setup():
        model, done = Model({order: script_for(order) for order in "AB"}), []

        async def answer(request):
            await asyncio.sleep(0.1)
            content = b"".join(model.events(json.loads(request.content)))
            return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=content)

        async def charge(order: str) -> str:
            """Charge for an order."""
            done.append(order)
            await asyncio.sleep(len(order))
            return "charged"

        async def refund(order: str) -> str:
            """Refund an order."""
            total.append(order)
            return await charge(f"refund {order}")

        def check():
            assert len(done) == len(set(done)) and not model.illegal

        model.url, model.transport = "http://127.0.0.1/v1", httpx2.MockTransport(answer)
        return build(framework, model, [charge], [refund]), check

    fuzz(setup, inputs=["A", "B"], examples=15, seed=1, loop="asyncio")
    assert total, "no example came as far as an approved call"
