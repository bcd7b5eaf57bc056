"""Each model request as a step."""

from functools import partial
from typing import Any

import agents as sdk
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from ...core.values import Json
from ..recorder import Recorder, Request, shadowed

_THINKING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ITEMS = TypeAdapter(list[ResponseOutputItem])


def response_of(native: Json) -> sdk.ModelResponse:
    output, usage = _ITEMS.validate_python(native["output"]), sdk.Usage(requests=1, **native["usage"])
    return sdk.ModelResponse(output, usage, native["id"])


class Provider(sdk.ModelProvider):
    def __init__(self, inner: sdk.ModelProvider, replies: "Replies") -> None:
        self.inner, self._replies = inner, replies

    def get_model(self, model_name: str | None) -> sdk.Model:
        return self._replies.model(self.inner.get_model(model_name))  # type: ignore[no-any-return]


class Replies:
    def __init__(self, recorder: Recorder, steerable: bool) -> None:
        self.recorder, self._steerable = recorder, steerable
        # Steering messages, and the call whose result they follow, if they do not follow the input.
        self._steering: list[tuple[str | None, list[Any]]] = []

    def model(self, model: Any) -> Any:
        return (
            shadowed(model, get_response=partial(self._reply, model))
            if isinstance(model, sdk.Model)
            else model
        )

    async def _reply(
        self, model: sdk.Model, system_instructions: Any, input: Any, *more: Any, **named: Any
    ) -> Any:
        outputs = (
            item for item in input if isinstance(item, dict) and item.get("type") == "function_call_output"
        )
        await self.recorder.tells({item["call_id"]: item["output"] for item in outputs})
        question = (system_instructions, await self._steered(input), *more)

        async def ask_model(request: Request) -> Json:
            try:
                response = await _streamed(request, model.stream_response(*question, **named))
            except NotImplementedError:
                response = await model.get_response(*question, **named)
            output = [
                item.model_dump(mode="json", by_alias=True, exclude_unset=True) for item in response.output
            ]
            if not request.spoke:
                await request.say(
                    "".join(sdk.ItemHelpers.extract_text(item) or "" for item in response.output)
                )
            for item in output:
                if item["type"] == "function_call":
                    item["call_id"] = request.asks_for(item["call_id"], item["name"])
            counts: dict[str, int] = {}
            if usage := response.usage:
                counts = {
                    name: getattr(usage, name) for name in ("input_tokens", "output_tokens", "total_tokens")
                }
                request.tokens = (
                    usage.input_tokens,
                    usage.output_tokens,
                    usage.input_tokens_details.cached_tokens,
                )
            id = response.response_id if isinstance(response, sdk.ModelResponse) else response.id
            return {"output": output, "usage": counts, "id": id}

        return response_of(await self.recorder.reply(ask_model))

    async def _steered(self, input: Any) -> Any:
        """The SDK does not know of steering messages, so each request gets them in their old places."""
        if self._steerable and (texts := await self.recorder.steering()):
            messages = [{"role": "user", "content": text} for text in texts.values()]
            self._steering.append((input[-1].get("call_id"), messages))
        for call_id, messages in reversed(self._steering):
            after = [
                index + 1
                for index, item in enumerate(input)
                if (
                    item.get("call_id") == call_id
                    if call_id
                    else item.get("role") == "user" and not self._steers(item)
                )
            ]
            place = after[-1] if after else len(input)
            input = [*input[:place], *messages, *input[place:]]
        return input

    def _steers(self, item: object) -> bool:
        return any(item is message for _, messages in self._steering for message in messages)


async def _streamed(request: Request, events: Any) -> Any:
    response, done = None, []
    try:
        async for event in events:
            if event.type == "response.output_text.delta":
                await request.say(event.delta)
            elif event.type in _THINKING:
                await request.think(event.delta)
            elif event.type == "response.output_item.done":
                done.append(event.item)
            elif event.type == "response.completed":
                response = event.response
    finally:
        if hasattr(events, "aclose"):
            await events.aclose()
    if response is None:
        raise sdk.ModelBehaviorError("the model's stream ended before its reply was complete")
    return response if response.output else response.model_copy(update={"output": done})
