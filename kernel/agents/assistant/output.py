"""A structured result. The model gives it by calling a tool, which works on every provider."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson

from ... import aio
from ...core import schema as schemas
from ...core import values
from ...core.errors import InvalidAnswer, InvalidInput, ToolFailed, describe_fields
from ...core.records import CallRecord
from ...core.values import Json
from ...runtime.turns.tools import Tool

NAME = "final_answer"
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


class Output:
    reminder = f"Give your answer by calling {NAME}."

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        schema = dict(schemas.schema_of(kind))
        # A tool's arguments are an object with named fields.
        self._wrapped = "properties" not in schema
        if self._wrapped:
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"], **shared}

        @aio.on_trio
        async def check(**args: Json) -> str:
            try:
                self._built(args)
            except InvalidAnswer as error:
                raise ToolFailed(f"the answer is not valid: {describe_fields(error.errors)}") from None
            return "Accepted."

        description = "Give your final answer. This ends your work, so call it last and alone."
        self.tool = Tool(check, name=NAME, description=description, schema=schema, idempotent=True)

    def _built(self, args: Json) -> Any:
        return schemas.parse(values.clone(args["value"] if self._wrapped else args), self._kind)

    def among(self, calls: Sequence[CallRecord], text: str) -> list[Any]:
        """The result, if this reply gave one: by the tool, or as a text that is it, or its JSON."""
        if not calls:
            fenced = _FENCED.fullmatch(text := text.strip())
            with suppress(orjson.JSONDecodeError, InvalidInput, InvalidAnswer):
                return [schemas.parse(values.loads(fenced[1] if fenced else text, by_hand=True), self._kind)]
            return [text] if self._kind is str else []
        # An answer that was written beside a call that then failed may rest on that call.
        if any(call.status != "completed" for call in calls):
            return []
        return [self._built(call.args) for call in calls if call.name == NAME][-1:]
