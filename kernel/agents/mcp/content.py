"""An MCP tool's result: all of it as it is stored, and its text for `turn.call`."""

import base64
from contextlib import suppress

import orjson

from ...core.errors import InvalidInput
from ...core.records import Image
from ...core.results import as_json
from ...core.values import Json
from ...runtime.turns.tools import Tool

MORE_THAN_TEXT = "mcp_result"


class McpTool(Tool):
    def restore(self, result: Json) -> Json:
        return result["text"] if isinstance(result, dict) and result.get("type") == MORE_THAN_TEXT else result


def _text_of(result: Json) -> str:
    return "\n".join(map(text_of_block, result["content"]))


def reason_in(result: Json) -> str:
    data = result.get("structuredContent")
    return _text_of(result) or (orjson.dumps(data).decode() if data else "the MCP server gave no reason")


def stored(result: Json) -> Json:
    """The text or the structured content alone, where that says everything."""
    text, data = _text_of(result), result.get("structuredContent")
    if not text and data is not None:
        return data
    extras = {"images": [as_json(image) for block in result["content"] if (image := _image(block))] or None}
    extras["data"] = None if data is None or _repeats(text, data) else data
    extras = {name: extra for name, extra in extras.items() if extra is not None}
    return {"type": MORE_THAN_TEXT, "text": text, **extras} if extras else text


def _repeats(text: str, data: Json) -> bool:
    """Servers are meant to send their data as text too. The SDKs wrap a lone value as `result`."""
    forms = [text]
    with suppress(ValueError):
        forms.append(orjson.loads(text))
    return any(data in (form, {"result": form}) for form in forms)


def _inner(block: Json) -> Json:
    return inner if isinstance(inner := block.get("resource"), dict) else block


def _image(block: Json) -> Image | None:
    block = _inner(block)
    with suppress(InvalidInput, TypeError, ValueError):
        return Image(block.get("mimeType"), base64.b64decode(block.get("data") or block.get("blob") or ""))
    return None


def text_of_block(block: Json) -> str:
    inner = _inner(block)
    if "text" in inner:
        return str(inner["text"])
    if "uri" in inner:
        return f"[resource {inner['uri']}]"
    return "[image]" if _image(block) else f"[{block.get('type', 'a part')} left out]"
