"""A turn as one run of the graph, resumed after each interrupt."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
)
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from ... import aio
from ...core.errors import InvalidInput
from ...runtime.turns.turn import Agent, Turn
from .. import past
from ..recorder import Options, Recorder, Request, refuse_memory
from .calls import Calls, answer_to, without_approvals
from .messages import contents_of, message_of, pack, unpack
from .replies import FROM_MODEL, Guard, Replies, check_tools, recorded_model, with_recorded_models
from .running import Run, active_run, inside_record

STATE = "state"  # A step with the graph's state, but for its messages, when a turn has changed it.


def from_langchain(
    model: str | BaseChatModel,
    tools: Sequence[Any] | None = None,
    *,
    context: Any = None,
    idempotent: Iterable[str] = (),
    approver: str | Mapping[str, str] | None = None,
    history: int | None = None,
    middleware: Sequence[Any] = (),
    config: Any = None,
    **agent_options: Any,
) -> Agent:
    """Takes `create_agent`'s arguments. `context` may be a function of the `Turn`. `config` goes to runs."""
    refuse_memory(agent_options, "checkpointer")
    for name in ("interrupt_before", "interrupt_after"):
        if agent_options.get(name):
            raise InvalidInput(f"{name} asks nobody anything; use HumanInTheLoopMiddleware")
    check_tools(tools or ())
    options = Options("langchain", context, idempotent, approver, history)
    # The kernel asks for approvals itself. What a person can only answer stays an interrupt.
    reviews: dict[str, Any] = {}
    theirs = [without_approvals(each, reviews) for each in map(with_recorded_models, middleware)]
    saver = InMemorySaver()  # Only for resuming an interrupt within one attempt.
    graph: Any = create_agent(
        recorded_model(init_chat_model(model) if isinstance(model, str) else model),
        tools,
        middleware=[Calls(reviews), *filter(None, theirs), Replies()],
        checkpointer=saver,
        **agent_options,
    )
    threads = count()

    @aio.on_asyncio
    async def langchain_agent(turn: Turn) -> object:
        run, thread = Run(recorder := Recorder(turn, options)), f"{turn.session_id} {next(threads)}"
        active_run.set(run)
        inside_record.set(False)
        var_child_runnable_config.set(None)  # Or a delegated agent would be a subgraph of its caller.
        messages = [message_of(item) for item in await recorder.conversation()]
        messages[-1].id = past.INPUT
        recorder.gives(past.INPUT, copy.deepcopy(messages[-1].content))
        kept = next((each.steps[STATE] for each in reversed(recorder.earlier) if STATE in each.steps), None)
        given: Any = (unpack(kept) if kept else {}) | {"messages": messages}
        ours: Any = {"configurable": {"thread_id": thread}, "callbacks": [Guard()]}
        invoke = partial(graph.ainvoke, context=await options.deps_for(turn), durability="exit")
        try:
            while stops := (state := await invoke(given, merge_configs(config, ours))).get("__interrupt__"):
                for stop in stops:
                    if stop.id not in run.answers:
                        run.answers[stop.id] = await answer_to(recorder, stop)
                given = Command(resume={stop.id: run.answers.pop(stop.id) for stop in stops})
        finally:
            saver.delete_thread(thread)
        messages, output = state.pop("messages"), state.pop("structured_response", None)
        await recorder.tells(contents_of(messages))
        # With a limit on the history, later turns may not see the turn that kept it.
        if (state or kept) and ((packed := pack(state)) != kept or history is not None):
            await turn.step(STATE, lambda: packed)
        if (
            output is None
            and isinstance(last := messages[-1], AIMessage)
            and not last.response_metadata.get(FROM_MODEL)
        ):
            await Request(turn, True, set()).say(
                str(last.text)
            )  # A middleware's own reply, such as a refusal.
            return None
        return recorder.output(str(messages[-1].text) if output is None else output)

    return langchain_agent
