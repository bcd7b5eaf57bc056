"""Anthropic's Messages API.

Thinking must go back with the calls that it led to, exactly as it came. It is also signed against all that
preceded it, and refused if that has changed, as it may through trimming or a deploy. So a reply keeps a
digest of its request, and its thinking goes back only while the conversation before it still matches.
"""

import hashlib
from collections.abc import Sequence

import orjson

from ..core.records import File, Image
from ..core.values import Json
from .base import CUT_AT_LIMIT, AssistantMessage, Message, Reply, Request, ToolCall, ToolResult
from .exchange import Exchange
from .provider import Provider

MAX_TOKENS = 16_000
_FINISHED = ("end_turn", "stop_sequence", "tool_use")
_CUT_OFF = {
    "max_tokens": CUT_AT_LIMIT,
    "model_context_window_exceeded": "it filled the model's context window",
    "refusal": "the model refused to go on",
}
_INPUTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def _image(image: Image) -> Json:
    return {"type": "image", "source": {"type": "base64", **image.to_json()}}


def _document(file: File) -> Json:
    source = {"type": "base64", **file.to_json()}
    return {"type": "document", "title": source.pop("name")[:500], "source": source}


class _Conversation:
    def __init__(self, preamble: Json, messages: Sequence[Message]) -> None:
        self.messages: list[Json] = []
        self.digest = hashlib.sha256(orjson.dumps(preamble))
        self._ids: dict[str, str] = {}
        self._taken: set[str] = set()
        for message in messages:
            role = "assistant" if isinstance(message, AssistantMessage) else "user"
            blocks = self._blocks(message)
            self.digest.update(orjson.dumps(blocks))
            if self.messages and self.messages[-1]["role"] == role:
                self.messages[-1]["content"] += blocks
            else:
                self.messages.append({"role": role, "content": blocks})

    def _blocks(self, message: Message) -> list[Json]:
        text = [{"type": "text", "text": message.text}] if message.text else []
        if isinstance(message, ToolResult):
            id = self._ids.get(message.call_id, message.call_id)
            content = [*text, *map(_image, message.images)] if message.images else message.text
            return [
                {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": message.is_error}
            ]
        if not isinstance(message, AssistantMessage):
            return [*map(_document, message.files), *map(_image, message.images), *text]
        uses = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": orjson.loads(call.arguments)}
            for call in message.calls
        ]
        match message.native:
            case {"anthropic": digest, "blocks": blocks} if digest == self.digest.hexdigest():
                rest = iter(uses)
                return [self._as_named(next(rest), b["id"]) if b["type"] == "tool_use" else b for b in blocks]
        return [*text, *uses]

    def _as_named(self, use: Json, id: str) -> Json:
        """The call under the provider's own id, unless the provider has used that before."""
        if id in self._taken:
            return use
        self._taken.add(id)
        self._ids[use["id"]] = id
        return use | {"id": id}


class _Messages(Exchange):
    def write(self, model: str, request: Request) -> dict[str, Json]:
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._usage: dict[str, int] = {}
        self._stop: str | None = None
        self._explanation: str | None = None
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in request.tools
        ]
        body: dict[str, Json] = {"model": model, "system": request.system or None, "tools": tools or None}
        conversation = _Conversation(body, request.messages)
        self._digest = conversation.digest.hexdigest()
        return body | {"messages": conversation.messages, "max_tokens": MAX_TOKENS, "stream": True}

    def read(self, event: Json) -> None:
        match event["type"]:
            case "content_block_delta" if field := _DELTA_FIELDS.get(event["delta"]["type"]):
                self._add(event["index"], field, event["delta"][field])
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                if block.get("input"):
                    block["input"] = self.exactly()["content_block"]["input"]
                for field in _DELTA_FIELDS.values():
                    self._add(event["index"], field, block.get(field))
            case "message_start":
                # The output count here is only the first token's, so the real one is still unknown.
                self._count((event["message"].get("usage") or {}) | {"output_tokens": None})
            case "message_delta":
                self._stop = event["delta"].get("stop_reason") or self._stop
                self._explanation = (event["delta"].get("stop_details") or {}).get("explanation")
                self._count(event.get("usage") or {})
            case "message_stop":
                self.done = True

    def _add(self, index: int, field: str, piece: str | None) -> None:
        if piece:
            self._pieces.setdefault((index, field), []).append(piece)
            if field == "text":
                self.text.append(piece)
            elif field == "thinking":
                self.reasoning.append(piece)
            else:
                self.writing_calls = True

    def _count(self, usage: Json) -> None:
        self._usage |= {name: count for name, count in usage.items() if count is not None}
        inputs = [self._usage[name] for name in _INPUTS if name in self._usage]
        output, cached = self._usage.get("output_tokens"), self._usage.get("cache_read_input_tokens")
        self.count(sum(inputs) if inputs else None, output, cached)

    def reply(self) -> Reply | None:
        if self._stop is None and not self.done:
            return None
        for (index, field), pieces in self._pieces.items():
            self._blocks[index][field] = "".join(pieces)
        calls, kept = [], []
        for block in self._blocks.values():
            if block["type"] == "tool_use":
                arguments = block.get("partial_json") or orjson.dumps(block.get("input") or {}).decode()
                calls.append(ToolCall(block["name"], arguments))
                kept.append({"type": "tool_use", "id": block["id"]})
            elif block["type"] != "text":
                kept.append(block)
            elif block["text"].strip():
                kept.append({"type": "text", "text": block["text"]})
        if self._stop and self._stop not in _FINISHED:
            reason = _CUT_OFF.get(self._stop, f"the provider stopped it ({self._stop})")
            reason += f" ({self._explanation})" if self._explanation else ""
            return Reply(calls, reason, refused=self._stop not in ("max_tokens", "pause_turn"))
        thought = any(block["type"] in ("thinking", "redacted_thinking") for block in kept)
        return Reply(calls, None, {"anthropic": self._digest, "blocks": kept} if thought else None)


class Anthropic(Provider):
    """A Claude model, or one at the `base_url` of any server that speaks the Messages API."""

    provider = "anthropic"
    _path = "/v1/messages"
    _exchange = _Messages
