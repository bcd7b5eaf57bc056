"""Chat Completions, as OpenAI and the many compatible servers speak it."""

import re

import orjson
from attrs import Factory, define

from ..core.values import Json
from .base import CUT_AT_LIMIT, Message, ModelError, Reply, Request, Stream, ToolCall, ToolResult, UserMessage
from .provider import Exchange, Provider, object_schema
from .scrubbing import Scrubber

_CUT_OFF = {
    "length": CUT_AT_LIMIT,
    "model_length": CUT_AT_LIMIT,
    "content_filter": "the provider's content filter stopped it",
}
_DETAIL_TEXTS = {"reasoning.text": "text", "reasoning.summary": "summary"}
_BROKEN = ("abort", "error", "insufficient_system_resource")
_WANTS_REASONING = re.compile(
    r"reasoning_content.*(passed back|is missing)|missing .?reasoning_content", re.I
)


@define
class _Call:
    id: str | None
    name: str = ""
    pieces: list[str] = Factory(list)
    extra: Json = None

    def gives_way_to(self, id: str | None, name: str, arguments: str) -> bool:
        """Some servers give every call one index, or none, and others repeat the name in every fragment."""
        if not (name and self.name):
            return False
        new_id = bool(id) and id != self.id
        if new_id and name != self.name:
            return True
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        try:
            orjson.loads("".join(self.pieces))
        except ValueError:
            return False
        return new_id or bool(arguments.strip()) or name != self.name


class _Details:
    """OpenRouter's `reasoning_details`. A text streams in pieces, but is signed as a whole."""

    def __init__(self) -> None:
        self._items: list[tuple[Json, list[str]]] = []

    def add(self, piece: Json) -> None:
        last = self._items[-1][0] if self._items else {}
        field = _DETAIL_TEXTS.get(piece.get("type"))
        if not field or (last.get("type"), last.get("index")) != (piece["type"], piece.get("index")):
            self._items.append((dict(piece), []))
        item, texts = self._items[-1]
        item |= {name: value for name, value in piece.items() if value}
        if field:
            texts.append(piece.get(field) or "")

    def whole(self) -> list[Json]:
        return [
            item | {_DETAIL_TEXTS[item["type"]]: "".join(texts)} if texts else item
            for item, texts in self._items
        ]


class _Chat(Exchange):
    def write(self, model: str, request: Request) -> dict[str, Json]:
        self._model = model
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._thoughts: list[str] = []
        self._details = _Details()
        self._usage: Json = {}
        self._finish: str | None = None
        system = [{"role": "system", "content": request.system}] if request.system else []
        tools = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": object_schema(t)},
            }
            for t in request.tools
        ]
        return {
            "model": model,
            "messages": system + [self._message(message) for message in request.messages],
            "tools": tools or None,
            "stream": True,
            "stream_options": {"include_usage": True},
        }

    def _message(self, message: Message) -> Json:
        if isinstance(message, ToolResult):
            return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
        if isinstance(message, UserMessage):
            if not message.images:
                return {"role": "user", "content": message.text}
            urls = ["data:{media_type};base64,{data}".format(**image.to_json()) for image in message.images]
            parts: list[Json] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
            text = [{"type": "text", "text": message.text}] if message.text else []
            return {"role": "user", "content": text + parts}
        written: dict[str, Json] = {"role": "assistant", "content": message.text or None}
        if message.calls:
            written["tool_calls"] = [
                {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
                for c in message.calls
            ]
        match message.native:
            case {"openai": self._model, "reasoning": reasoning, "extras": extras}:
                if reasoning:
                    written["reasoning_content"] = reasoning
                for call, extra in zip(written["tool_calls"], extras, strict=True):
                    if extra:
                        call["extra_content"] = extra
                if details := message.native.get("details"):
                    # A detail may name its call, which no longer has the server's id.
                    ids = {id: c.id for id, c in zip(message.native["ids"], message.calls, strict=True) if id}
                    written["reasoning_details"] = [
                        item | {"id": ids[item["id"]]} if item.get("id") in ids else item for item in details
                    ]
        return written

    async def read(self, event: Json) -> None:
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {}
            if thought := delta.get("reasoning_content"):
                self._thoughts.append(thought)
            if thought := thought or delta.get("reasoning"):
                await self.reasoning.add(thought)
            for piece in delta.get("reasoning_details") or ():
                self._details.add(piece)
            if content := delta.get("content") or delta.get("refusal"):
                await self._add_content(content, self.text)
            for fragment in delta.get("tool_calls") or ():
                self._add_fragment(fragment)
            self._finish = choice.get("finish_reason") or self._finish
        if usage := event.get("usage") or self._usage:
            self._usage = usage
            # Some servers send a running count with each token, which is not the cost of a cut-off request.
            output_tokens = usage.get("completion_tokens") if self._finish else None
            await self.count(usage.get("prompt_tokens"), output_tokens)

    async def _add_content(self, content: Json, to: Scrubber) -> None:
        """Mistral sends a list of parts, with its thinking among them."""
        if isinstance(content, str):
            return await to.add(content)
        for part in content:
            if part["type"] in ("text", "thinking"):
                await self._add_content(part[part["type"]], to if part["type"] == "text" else self.reasoning)

    def _add_fragment(self, fragment: Json) -> None:
        function, id = fragment.get("function") or {}, fragment.get("id")
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = orjson.dumps(arguments).decode()
        call = self._by_index.get(fragment.get("index"))
        if call is None or call.gives_way_to(id, name, arguments):
            call = self._by_index[fragment.get("index")] = _Call(id)
            self._calls.append(call)
        if name != call.name:
            call.name += name
        if arguments:
            call.pieces.append(arguments)
        call.extra = fragment.get("extra_content") or call.extra

    def reply(self) -> Reply | None:
        if self._finish is None:
            return None
        if self._finish in _BROKEN:
            raise ModelError(f"the server gave up on the reply ({self._finish})", retryable=True)
        # Within a turn, DeepSeek wants its reasoning back, and Gemini the signature on each call.
        reasoning, extras = "".join(self._thoughts), [call.extra for call in self._calls]
        native: Json = {"openai": self._model, "reasoning": reasoning, "extras": extras}
        if details := self._details.whole():
            native |= {"details": details, "ids": [call.id for call in self._calls]}
        calls = [ToolCall(call.name, "".join(call.pieces)) for call in self._calls]
        return Reply(
            calls, _CUT_OFF.get(self._finish), native if reasoning or details or any(extras) else None
        )


class _ChatWithReasoning(_Chat):
    """For a server that refuses a reply without the field, even from a turn whose reasoning is long gone."""

    def _message(self, message: Message) -> Json:
        written = super()._message(message)
        return {"reasoning_content": " "} | written if written["role"] == "assistant" else written


class OpenAI(Provider):
    """A model on OpenAI, or at the `base_url` of any server that speaks Chat Completions."""

    _extra = "openai"
    _client_class = "AsyncOpenAI"
    _path = "/chat/completions"
    _exchange = _Chat

    async def reply(self, request: Request, stream: Stream) -> Reply:
        tried = self._exchange
        try:
            return await super().reply(request, stream)
        except ModelError as error:
            # Other servers refuse the field, so it is sent only once a server has asked for it.
            if tried is _Chat and _WANTS_REASONING.search(str(error)):
                self._exchange, error.retryable = _ChatWithReasoning, True
            raise
