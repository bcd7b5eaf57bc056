"""A FastAPI application whose agent refunds orders in an async database, once a person approves.

pip install fastapi uvicorn 'sqlalchemy[asyncio]' aiosqlite
uvicorn examples.fastapi_app:app

It has no sign-in, so keep it on localhost. See docs/guides/fastapi.md.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

import kernel

engine = create_async_engine("sqlite+aiosqlite:///shop.db")


@kernel.tool(idempotent=True)
async def balance(order: str) -> int:
    """What can still be refunded for an order, in cents."""
    async with engine.connect() as db:
        return await db.scalar(text("SELECT cents FROM orders WHERE id = :id"), {"id": order}) or 0


@kernel.tool(confirm=True)
async def refund(order: str, cents: int) -> bool:
    """Refund part or all of an order. False if less than that is left."""
    async with engine.begin() as db:
        update = text("UPDATE orders SET cents = cents - :cents WHERE id = :id AND cents >= :cents")
        return (await db.execute(update, {"id": order, "cents": cents})).rowcount == 1


async def agent(turn: kernel.Turn) -> None:
    order = turn.input
    cents = await turn.call(balance, {"order": order})
    try:
        refunded = cents and await turn.call(refund, {"order": order, "cents": cents})
    except kernel.ToolDenied:
        await turn.say("The refund was not approved.")
    else:
        await turn.say(f"Refunded {cents} cents." if refunded else f"Nothing is left to refund for {order}.")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as db:
        await db.execute(text("CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, cents INTEGER)"))
        await db.execute(text("INSERT INTO orders VALUES ('A-17', 4200) ON CONFLICT DO NOTHING"))
    try:
        # After the database and closed before it, because restarted turns run at once.
        async with kernel.open_kernel(agent, store="sessions.db") as app.state.kernel:
            yield
    finally:
        await engine.dispose()


app = FastAPI(lifespan=lifespan)


class Message(BaseModel):
    text: str
    key: str | None = None


class Answer(BaseModel):
    approve: bool


@app.post("/chats/{name}")
async def send(name: str, message: Message) -> dict[str, object]:
    session = await app.state.kernel.session(name)
    return await progress(session, await session.send(message.text, key=message.key))


@app.post("/chats/{name}/{turn_id}/{ask_id}")
async def answer(name: str, turn_id: str, ask_id: str, answer: Answer) -> dict[str, object]:
    session = await app.state.kernel.session(name, create=False)
    await session.answer(ask_id, answer.approve)
    return await progress(session, turn_id)


async def progress(session: kernel.Session, turn_id: str) -> dict[str, object]:
    """Wait until the turn asks something or ends."""
    async with session.subscribe(turn=turn_id) as events:
        async for event in events:
            if isinstance(event, kernel.AskOpened):
                for ask in (await session.snapshot()).asks:
                    if ask.id == event.ask_id:  # It is still open.
                        return {"status": "waiting", "text": ask.prompt, "turn": turn_id, "ask": ask.id}
    record = await session.wait(turn_id)
    return {"status": record.status, "text": record.text}


@app.exception_handler(kernel.KernelError)
async def refused(request: Request, error: kernel.KernelError) -> JSONResponse:
    return JSONResponse(error.to_json(), 400 if error.recoverable else 503)
