"""A turn as one run of the graph, resumed after each interrupt."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

from langchain.agents import create_agent
from langchain.agents import middleware as builtin
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from ... import aio
from ...core.errors import InvalidInput
from ...runtime.turns.turn import Agent, Turn
from .. import past
from ..recorder import Options, Recorder, refuse_memory
from .calls import Calls, answer_to, without_approvals
from .messages import contents_of, message_of, pack, unpack
from .replies import FROM_MODEL, Guard, Replies, check_tools, recorded_model, with_recorded_models
from .running import Run, active_run, inside_record

STATE = "state"  # A step with the graph's state, but for its messages, when a turn has changed it.
_LEAVE_TEXT_ALONE = (
    builtin.HumanInTheLoopMiddleware,
    builtin.ModelCallLimitMiddleware,
    builtin.ToolCallLimitMiddleware,
    builtin.TodoListMiddleware,
    builtin.ShellToolMiddleware,
)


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
    stream: bool | None = None,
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
    lasting = sorted(set(graph.stream_channels_list) - {"messages", "jump_to", "structured_response"})
    held = any(map(_screens_replies, middleware)) if stream is None else not stream

    @aio.on_asyncio
    async def langchain_agent(turn: Turn) -> object:
        run, thread = Run(recorder := Recorder(turn, options)), f"{turn.session_id} {next(threads)}"
        recorder.held = held
        active_run.set(run)
        inside_record.set(False)
        var_child_runnable_config.set(None)  # Or a delegated agent would be a subgraph of its caller.
        messages = [message_of(item) for item in await recorder.conversation()]
        messages[-1].id = past.INPUT
        recorder.gives(past.INPUT, copy.deepcopy(messages[-1].content))
        kept = next((each.steps[STATE] for each in reversed(recorder.earlier) if STATE in each.steps), None)
        given: Any = {"messages": messages}
        ours: Any = {"configurable": {"thread_id": thread}, "callbacks": [Guard()]}
        invoke = partial(graph.ainvoke, context=await recorder.make_deps(), durability="exit")
        try:
            if kept:  # Not as input, which would drop what is private to a middleware, such as its counts.
                await graph.aupdate_state(ours, unpack(kept), as_node="model")
            while stops := (state := await invoke(given, merge_configs(config, ours))).get("__interrupt__"):
                for stop in stops:
                    if stop.id not in run.answers:
                        run.answers[stop.id] = await answer_to(recorder, stop)
                given = Command(resume={stop.id: run.answers.pop(stop.id) for stop in stops})
            whole = (await graph.aget_state(ours)).values if lasting else {}
        finally:
            saver.delete_thread(thread)
        await recorder.tells(contents_of(state["messages"]))
        rest = {name: whole[name] for name in lasting if name in whole}
        # With a limit on the history, later turns may not see the turn that kept it.
        if (rest or kept) and ((packed := pack(rest)) != kept or history is not None):
            await turn.step(STATE, lambda: packed)
        last, output = state["messages"][-1], state.get("structured_response")
        from_middleware = isinstance(last, AIMessage) and FROM_MODEL not in last.response_metadata
        return await recorder.finish(str(last.text) if output is None else output, unsaid=from_middleware)

    return langchain_agent


def _screens_replies(middleware: Any) -> bool:
    if isinstance(middleware, builtin.PIIMiddleware):
        return middleware.apply_to_output
    hooks = ("after_model", "aafter_model", "after_agent", "aafter_agent")
    return not isinstance(middleware, _LEAVE_TEXT_ALONE) and any(
        getattr(type(middleware), hook) is not getattr(builtin.AgentMiddleware, hook) for hook in hooks
    )
