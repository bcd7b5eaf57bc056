"""For `serve --model openai:NAME`, whose user should not need to know which API the model is behind."""

from .. import aio
from .base import ModelError, Reply, Request, Stream
from .openai import MOST_TOOLS, OpenAI
from .responses import OpenAIResponses


class EitherOpenAI:
    """Tries Responses first on OpenAI itself, and Chat Completions elsewhere. Keeps the one that replies."""

    provider = "openai"
    most_tools = MOST_TOOLS
    takes_pdf = True

    def __init__(self, name: str, *, base_url: str | None, api_key: str | None) -> None:
        self.name = name
        self._models = [kind(name, base_url=base_url, api_key=api_key) for kind in (OpenAI, OpenAIResponses)]
        self.host = self._models[0].host
        if self.host.endswith(".openai.com"):
            self._models.reverse()

    @aio.on_trio
    async def reply(self, request: Request, stream: Stream) -> Reply:
        model, *others = self._models
        try:
            reply = await model.reply(request, stream)
        except ModelError as error:
            if not others or error.status not in (400, 404, 405) or error.too_long:
                raise
            try:
                reply = await (model := others[0]).reply(request, stream)
            except ModelError as second:
                raise (error if second.status in (404, 405) else second) from None
        self._models = [model]
        return reply
