"""Chat Completions, as OpenAI and the many compatible servers speak it."""

import re
from collections.abc import Iterator, Sequence

import orjson
from attrs import Factory, define

from .. import aio
from ..core.records import File, Image
from ..core.values import Json
from .base import (
    BRIDGE,
    CUT_AT_LIMIT,
    FILTERED,
    AssistantMessage,
    Message,
    ModelError,
    Reply,
    Request,
    Stream,
    ToolCall,
    ToolResult,
    UserMessage,
    seldom_passing,
)
from .exchange import Exchange
from .failures import failure
from .provider import Provider

MOST_TOOLS = 128
_FINISHED = (
    "",
    "stop",
    "tool_calls",
    "function_call",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
    "tool_use",
)
_CUT_OFF = {
    "length": CUT_AT_LIMIT,
    "model_length": CUT_AT_LIMIT,
    "max_tokens": CUT_AT_LIMIT,
    "content_filter": FILTERED,
}
_DETAIL_TEXTS = {"reasoning.text": "text", "reasoning.summary": "summary"}
_WANTS_REASONING = re.compile(
    r"reasoning_content.*(passed back|is missing)|missing .?reasoning_content", re.I
)


def data_url(attached: Image | File) -> str:
    return "data:{media_type};base64,{data}".format(**attached.to_json())


def _with_images_moved(messages: Sequence[Message]) -> Iterator[Message]:
    """A result can hold only text here, so its images follow in a message of the user's."""
    images: list[Image] = []
    for message in (*messages, None):
        if images and not isinstance(message, ToolResult):
            yield AssistantMessage(BRIDGE)
            yield UserMessage("[These are the images of those results, in order.]", images)
            images = []
        if isinstance(message, ToolResult):
            images += message.images
        if message is not None:
            yield message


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
        self._thought_field = "reasoning_content"
        self._details = _Details()
        self._usage: Json = {}
        self._finish: str | None = None
        system = [{"role": "system", "content": request.system}] if request.system else []
        tools = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.schema},
            }
            for t in request.tools
        ]
        return {
            "model": model,
            "messages": system + [self._message(message) for message in _with_images_moved(request.messages)],
            "tools": tools or None,
            "stream": True,
            "stream_options": {"include_usage": True},
        }

    def _message(self, message: Message) -> Json:
        if isinstance(message, ToolResult):
            return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
        if isinstance(message, UserMessage):
            if not (message.images or message.files):
                return {"role": "user", "content": message.text}
            parts: list[Json] = [
                *({"type": "image_url", "image_url": {"url": data_url(i)}} for i in message.images),
                *(
                    {"type": "file", "file": {"filename": f.name, "file_data": data_url(f)}}
                    for f in message.files
                ),
            ]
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
                    written[message.native.get("field", "reasoning_content")] = reasoning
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

    def read(self, event: Json) -> None:
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            if choice.get("error"):
                raise failure(choice, None, {})
            delta = choice.get("delta") or {}
            if content := delta.get("content") or delta.get("refusal"):
                self._add_content(content, self.text)
            if len(delta) > bool(content):
                self._read_rest(delta)
            self._finish = choice.get("finish_reason") or self._finish
        if usage := event.get("usage") or self._usage:
            self._usage = usage
            self._count(ended=bool(self._finish))

    def _count(self, *, ended: bool) -> None:
        # Some servers send a running count with each token, which is not the cost of a cut-off request.
        output = self._usage.get("completion_tokens") if ended else None
        cached = (self._usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        self.count(self._usage.get("prompt_tokens"), output, cached)

    def _read_rest(self, delta: Json) -> None:
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if thought := delta.get(field):
            self._thought_field = field
            self._thoughts.append(thought)
            self.reasoning.append(thought)
        for piece in delta.get("reasoning_details") or ():
            self._details.add(piece)
        fragments = delta.get("tool_calls") or ()
        if any(isinstance((each.get("function") or {}).get("arguments"), dict) for each in fragments):
            exact = next(choice for choice in self.exactly()["choices"] if not choice.get("index"))
            fragments = exact["delta"]["tool_calls"]
        for fragment in fragments:
            self.writing_calls = True
            self._add_fragment(fragment)

    def _add_content(self, content: Json, to: list[str]) -> None:
        """Mistral sends a list of parts, with its thinking among them."""
        if isinstance(content, str):
            return to.append(content)
        for part in content:
            if part["type"] in ("text", "thinking"):
                self._add_content(part[part["type"]], to if part["type"] == "text" else self.reasoning)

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
        if self._finish is None and not self.done:
            return None
        self._count(ended=True)
        if (finish := (self._finish or "").lower()) not in (*_FINISHED, *_CUT_OFF):
            raise seldom_passing(
                ModelError(f"the server gave up on the reply ({self._finish})", retryable=True)
            )
        # Within a turn, DeepSeek and vLLM want their reasoning back, and Gemini the signature on each call.
        details, extras = self._details.whole(), [call.extra for call in self._calls]
        reasoning = "" if details else "".join(self._thoughts)
        native: Json = {
            "openai": self._model,
            "reasoning": reasoning,
            "extras": extras,
            "field": self._thought_field,
        }
        if details:
            native |= {"details": details, "ids": [call.id for call in self._calls]}
        return Reply(
            [ToolCall(call.name, "".join(call.pieces)) for call in self._calls],
            _CUT_OFF.get(finish),
            native if reasoning or details or any(extras) else None,
            refused=finish == "content_filter",
        )


class _ChatWithReasoning(_Chat):
    """For a server that refuses a reply without the field, even from a turn whose reasoning is long gone."""

    def _message(self, message: Message) -> Json:
        written = super()._message(message)
        return {"reasoning_content": " "} | written if written["role"] == "assistant" else written


class OpenAI(Provider):
    """A model on OpenAI, or at the `base_url` of any server that speaks Chat Completions."""

    provider = "openai"
    most_tools = MOST_TOOLS
    _path = "/chat/completions"
    _exchange = _Chat

    @aio.on_trio
    async def reply(self, request: Request, stream: Stream) -> Reply:
        tried = self._exchange
        try:
            return await super().reply(request, stream)
        except ModelError as error:
            # Other servers refuse the field, so it is sent only once a server has asked for it.
            if tried is _Chat and _WANTS_REASONING.search(str(error)):
                self._exchange, error.retryable = _ChatWithReasoning, True
            raise
