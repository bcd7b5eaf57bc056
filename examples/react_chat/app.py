"""A FastAPI application with a React chat, in which a refund waits for approval through any restart.

pip install fastapi uvicorn
cd examples/react_chat && npm install && npm run build && uvicorn app:app

Then open http://localhost:8000 and type "refund A-17". See docs/guides/react.md.
"""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import FileResponse
from pydantic import BaseModel

import kernel

HERE = Path(__file__).parent


class Reason(BaseModel):
    reason: str


@kernel.tool(confirm=True)
async def refund(order: str, reason: str) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


async def agent(turn: kernel.Turn) -> None:
    """It needs no model. To use one, pass a `kernel.Assistant(model, tools=[refund])` in its place."""
    match turn.input.split():
        case [verb, order] if verb.lower() == "refund":
            await turn.say(f"I can help with order {order}.")
            try:
                why = await turn.ask("What was wrong with it?", Reason)
                await turn.say(await turn.call(refund, {"order": order, "reason": why.reason}))
            except (kernel.AskDeclined, kernel.ToolDenied):
                await turn.say("Nothing was refunded.")
        case _:
            reply = f"You wrote: {turn.input}. I type slowly, so you can press Stop or reload the page."
            for word in reply.split():
                await turn.say(f"{word} ")
                await asyncio.sleep(0.15)


def visitor(request: kernel.Request) -> str | None:
    """Who this is. Look the cookie up in your own sign-in here; this one makes each browser a user."""
    secret = request.cookies.get("visitor")
    return hashlib.sha256(secret.encode()).hexdigest() if secret else None


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with kernel.open_kernel(agent, store="sessions.db") as k:
        app.mount("/agent", kernel.asgi(k, authenticate=visitor))
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/")
async def page(request: Request) -> FileResponse:
    response = FileResponse(HERE / "index.html")
    if "visitor" not in request.cookies:
        response.set_cookie("visitor", secrets.token_urlsafe(), max_age=365 * 86400, httponly=True)
    return response


@app.get("/chat.js")
async def script() -> FileResponse:
    return FileResponse(HERE / "dist/chat.js")
