"""Each model request as a step."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import pydantic_ai as ai
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.native_tools import MCPServerTool

from ...core.values import Json
from ..recorder import Recorder, Request, unrecordable


class _RecordedModel(WrapperModel):
    def __init__(self, model: Model, recorder: Recorder) -> None:
        super().__init__(model)
        self._recorder = recorder

    async def request(
        self, messages: Any, model_settings: Any, model_request_parameters: ModelRequestParameters
    ) -> ai.ModelResponse:
        for tool in model_request_parameters.native_tools:
            if isinstance(tool, MCPServerTool):
                raise unrecordable(
                    f"the MCPServerTool {tool.id!r}", "give the agent that server as a toolset"
                )

        async def ask_model(request: Request) -> Json:
            response = await self._ask(request, messages, model_settings, model_request_parameters)
            if not request.spoke:
                await request.say(response.text or "")
            for call in response.tool_calls:
                call.tool_call_id = request.asks_for(call.tool_call_id, call.tool_name)
            if (usage := response.usage).has_values():
                request.tokens = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens
            return ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)

        [response] = ModelMessagesTypeAdapter.validate_python(await self._recorder.reply(ask_model))
        assert isinstance(response, ai.ModelResponse)
        return response

    async def _ask(self, request: Request, *question: Any) -> ai.ModelResponse:
        model = self.wrapped
        if type(model).request_stream is Model.request_stream or not getattr(model, "stream_function", True):
            return await model.request(*question)
        async with model.request_stream(*question) as stream:
            async for event in stream:
                match event:
                    case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                        await request.say(text)
                    case ai.PartStartEvent(part=ai.TextPart(content=text)):
                        await request.say(text)
                    case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=thought)):
                        await request.think(thought or "")
                    case ai.PartStartEvent(part=ai.ThinkingPart(content=thought)):
                        await request.think(thought)
        return stream.get()

    @asynccontextmanager
    async def request_stream(
        self, messages: Any, model_settings: Any, model_request_parameters: Any, run_context: Any = None
    ) -> AsyncIterator[Any]:
        """For an agent with an event handler, which gets a reply's events once it is stored."""
        response = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(
            response, model_request_parameters=model_request_parameters, replay_events=True
        )


@dataclass
class Replies(AbstractCapability[Any]):
    """Innermost, so that each try of another capability's retries and fallbacks is a step."""

    recorder: Recorder

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return _RecordedModel(model, self.recorder)

    async def before_node_run(self, ctx: ai.RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, ai.ModelRequestNode):
            parts = node.request.parts
            if not self.recorder.newest_calls and any("retry" in part.part_kind for part in parts):
                await self.recorder.take_back()
            # Those that the framework answered itself, such as a call with invalid arguments.
            answers = (part for part in parts if isinstance(part, ai.ToolReturnPart))
            await self.recorder.tells(
                {
                    a.tool_call_id: a.model_response_str()
                    for a in answers
                    if not self.recorder.made(a.tool_call_id)
                }
            )
            steering = await self.recorder.steering()
            node.request.parts = [*parts, *map(ai.UserPromptPart, steering.values())]
        return node
