"""OpenAI's Responses API, used without its storage: each request holds the whole conversation."""

from collections.abc import Iterator

from ..core.values import Json
from .base import (
    CUT_AT_LIMIT,
    FILTERED,
    AssistantMessage,
    Message,
    Reply,
    Request,
    ToolCall,
    ToolResult,
    UserMessage,
)
from .exchange import Exchange
from .failures import failure
from .openai import MOST_TOOLS, data_url
from .provider import Provider

_CUT_OFF = {"max_output_tokens": CUT_AT_LIMIT, "content_filter": FILTERED}


def _content(message: UserMessage | ToolResult) -> Json:
    files = message.files if isinstance(message, UserMessage) else ()
    if not (message.images or files):
        return message.text
    return [
        *([{"type": "input_text", "text": message.text}] if message.text else []),
        *(
            {"type": "input_image", "image_url": data_url(image), "detail": "auto"}
            for image in message.images
        ),
        *({"type": "input_file", "filename": file.name, "file_data": data_url(file)} for file in files),
    ]


class _Responses(Exchange):
    def write(self, model: str, request: Request) -> dict[str, Json]:
        self._model = model
        self._output: list[Json] = []
        self._response: Json = None
        self._said = self._thought = False
        self._ids: set[str] = set()
        # Strict mode, the default here, would make every optional parameter required.
        tools = [
            {
                "type": "function",
                "name": t.name,
                "description": t.description,
                "parameters": t.schema,
                "strict": False,
            }
            for t in request.tools
        ]
        return {
            "model": model,
            "instructions": request.system or None,
            "input": [item for message in request.messages for item in self._items(message)],
            "tools": tools or None,
            "stream": True,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }

    def _items(self, message: Message) -> Iterator[Json]:
        if isinstance(message, ToolResult):
            yield {"type": "function_call_output", "call_id": message.call_id, "output": _content(message)}
        elif isinstance(message, UserMessage):
            yield {"role": "user", "content": _content(message)}
        else:
            yield from self._reply_items(message)

    def _reply_items(self, message: AssistantMessage) -> list[Json]:
        calls = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in message.calls
        ]
        match message.native:
            # Reasoning goes back with the very items that followed it. No id may appear twice.
            case {"responses": self._model, "items": items} if self._ids.isdisjoint(
                ids := [item["id"] for item in items if item.get("id")]
            ):
                self._ids.update(ids)
                rest = iter(calls)
                return [item | next(rest) if item["type"] == "function_call" else item for item in items]
        said = {"type": "message", "role": "assistant", "content": message.text}
        return [said, *calls] if message.text else list(calls)

    def read(self, event: Json) -> None:
        match event["type"]:
            case "response.output_text.delta" | "response.refusal.delta":
                self._said = True
                self.text.append(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._thought = True
                self.reasoning.append(event["delta"])
            case "response.function_call_arguments.delta":
                self.writing_calls = True
            case "response.reasoning_summary_part.added" if self._thought:
                self.reasoning.append("\n\n")
            case "response.output_item.added" if self._said and event["item"]["type"] == "message":
                self.text.append("\n\n")
            case "response.output_item.done":
                self._output.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end({"status": event["type"].removeprefix("response.")} | event["response"])

    def _end(self, response: Json) -> None:
        self._response, self.done = response, True
        usage = response.get("usage") or {}
        cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
        self.count(usage.get("input_tokens"), usage.get("output_tokens"), cached)
        if response.get("error") or response["status"] not in ("completed", "incomplete"):
            raise failure(response.get("error") or f"the reply ended as {response['status']}", None, {})
        self._output = self._output or response.get("output") or []
        if not self._said:
            parts = [part for item in self._output if item["type"] == "message" for part in item["content"]]
            self.text += [part.get("text") or part.get("refusal") or "" for part in parts]

    def reply(self) -> Reply | None:
        if self._response is None:
            return None
        calls, kept = [], []
        for item in self._output:
            if item["type"] == "function_call":
                calls.append(ToolCall(item["name"], item.get("arguments") or ""))
                kept.append({name: item[name] for name in ("type", "id") if item.get(name)})
            elif item["type"] != "reasoning" or item.get("encrypted_content") or item.get("content"):
                kept.append({name: value for name, value in item.items() if value is not None})
        if self._response["status"] == "incomplete":
            why = (self._response.get("incomplete_details") or {}).get("reason") or "no reason was given"
            return Reply(
                calls, _CUT_OFF.get(why, f"the provider stopped it ({why})"), refused=why == "content_filter"
            )
        thought = any(item["type"] == "reasoning" for item in kept)
        return Reply(calls, None, {"responses": self._model, "items": kept} if thought else None)


class OpenAIResponses(Provider):
    """A model on OpenAI, or at the `base_url` of any server that speaks the Responses API."""

    provider = "openai"
    most_tools = MOST_TOOLS
    _path = "/responses"
    _exchange = _Responses
