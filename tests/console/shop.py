"""An application that mounts the server under a path, and signs people in with its own cookie."""

from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.responses import RedirectResponse

import kernel
from tests.console.agent import agent


@asynccontextmanager
async def lifespan(app):
    async with kernel.open_kernel(agent) as k:
        app.mount("/support/desk", kernel.asgi(k, authenticate=lambda request: request.cookies.get("user")))
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/login/{user}")
def login(user: str):
    response = RedirectResponse("/support/desk/")
    response.set_cookie("user", user, httponly=True)
    return response
