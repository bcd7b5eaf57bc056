"""Reading a client's request. Like the protocol's own servers, we ignore fields that we do not know."""

import contextlib
import json
import re

import orjson

from ...core.errors import InvalidInput
from ...core.records import Image
from ...core.values import NAME_BYTES, Json, check_text, loads
from .kinds import listed, trimmed

DEFAULT_PAGE = 50


class Request:
    """`id` is set as early as it can be, so that even a refusal reaches whoever waits on it."""

    __slots__ = ("fields", "id")

    def __init__(self) -> None:
        self.id: str | None = None
        self.fields: dict[str, Json] = {}

    def read(self, message: str) -> None:
        try:
            fields = loads(message)
        except (orjson.JSONDecodeError, InvalidInput) as error:
            # JavaScript writes half an emoji as an escape, which only the laxer parser takes.
            with contextlib.suppress(ValueError, RecursionError, InvalidInput):
                self._take(json.loads(message))
            raise InvalidInput(f"the request is not valid JSON: {error}") from None
        self._take(fields)

    def _take(self, fields: Json) -> None:
        if type(fields) is not dict:
            raise InvalidInput("a request must be a JSON object")
        if (id := fields.get("requestId")) is not None:
            self.id = check_text(id, "'requestId'", NAME_BYTES)
        self.fields = fields

    def text(self, name: str) -> str:
        """An optional string, or else the empty one."""
        return trimmed(self.fields.get(name))

    def required(self, name: str) -> str:
        if not (value := self.text(name)):
            raise InvalidInput(f"the request needs {name!r}, a string that is not blank")
        return value

    def limit(self, most: int) -> int:
        limit = self.fields.get("limit")
        return min(limit if type(limit) is int and limit > 0 else DEFAULT_PAGE, most)

    def message(self) -> tuple[str, list[Image], dict[str, Json]]:
        """The text, the images that a model can be shown, and the rest, which is for the agent."""
        text = self.fields.get("message")
        images, links = [], []
        for entry in self._attachments("images", "url"):
            if image := _decoded(entry["url"]):
                images.append(image)
            elif entry["url"].lower().startswith(("https://", "http://")):
                links.append(entry)
        files = self._attachments("files", "url", "name")
        if not (trimmed(text) or images or links or files):
            raise InvalidInput("the request needs a 'message' that is not blank, or else an attachment")
        rest = {"images": links, "files": files, "model": self.text("model")}
        return text if isinstance(text, str) else "", images, {k: v for k, v in rest.items() if v}

    def _attachments(self, name: str, *keys: str) -> list[Json]:
        """The protocol has malformed ones left out, not refused."""
        entries = listed(self.fields.get(name))
        return [each for each in entries if type(each) is dict and all(trimmed(each.get(k)) for k in keys)]


def _decoded(url: str) -> Image | None:
    if start := re.match(r"data:([\w/]+);base64,", url):
        with contextlib.suppress(InvalidInput):
            return Image.from_json({"media_type": start[1].lower(), "data": url[start.end() :]})
    return None
