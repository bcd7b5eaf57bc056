"""One run of a framework's loop, as the steps and calls of a turn."""

import asyncio
import copy
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from attrs import field, frozen

from ..agents.assistant.messages import user_message
from ..agents.assistant.transcript import GAP
from ..core import values
from ..core.errors import InvalidInput
from ..core.records import File, Image, TurnRecord
from ..core.values import Json
from ..runtime.turns.calls import Call
from ..runtime.turns.tools import Tool
from ..runtime.turns.turn import Turn, current_call
from . import deps, past
from .stored import BLOCKED, REPLY, SCREENED, TOLD, Outcome, cut_said, native_of

T = TypeVar("T")
Run = Callable[[Json], Awaitable[Outcome]]
ANY_ARGUMENTS: Json = {"type": "object"}


def _names(names: str | Iterable[str]) -> frozenset[str]:
    given = [names] if isinstance(names, str) else names
    return frozenset(values.check_name(name, "each entry of idempotent, a tool's name,") for name in given)


@frozen
class Options:
    """What all adapters take."""

    framework: str
    deps: Any
    idempotent: frozenset[str] = field(converter=_names)
    approver: str | Mapping[str, str] | None
    history: int | None

    def approver_of(self, tool: str) -> str | None:
        return self.approver.get(tool) if isinstance(self.approver, Mapping) else self.approver


def unrecordable(what: str, instead: str) -> InvalidInput:
    return InvalidInput(f"{what} would run without being recorded, so a restart could repeat it; {instead}")


def refuse_memory(options: Mapping[str, Any], *names: str) -> None:
    if given := [name for name in names if options.get(name)]:
        raise InvalidInput(f"leave out {given[0]}: the kernel keeps each session's conversation")


def shadowed(thing: T, **methods: object) -> T:
    """A copy with other methods. Unlike a wrapper, it still has the class by which a framework knows it."""
    twin = copy.copy(thing)
    vars(twin).update(methods)
    return twin


def data_url(attached: Image | File) -> str:
    return f"data:{attached.media_type};base64,{attached.to_json()['data']}"


class Request:
    """A model request that is under way. An adapter gives it what the model streams."""

    def __init__(self, turn: Turn, aloud: bool, ids: set[str]) -> None:
        self.calls: list[tuple[str, str]] = []
        self.tokens: tuple[int | None, int | None, int | None] = None, None, None  # In, out and cached.
        self.spoke = False
        self._turn, self._aloud, self._ids = turn, aloud, ids

    async def say(self, text: str) -> None:
        if text and self._aloud:
            if not self.spoke and self._turn.text[-1:].strip():
                text = GAP + text
            self.spoke = True
            await self._turn.say(text)

    async def think(self, text: str) -> None:
        if text and self._aloud:
            await self._turn.think(text)

    def asks_for(self, id: str | None, name: str) -> str:
        """Note a call in the reply. Returns the id to give it, since some models use one id for all."""
        while not id or id in self._ids:
            id = values.digest(self._turn.id, id, len(self._ids))[:9]
        self._ids.add(id)
        self.calls.append((id, name))
        return id


class ToolUse(NamedTuple):
    """A call that a framework is about to make."""

    id: str | None
    name: str
    args: Json
    schema: Json = ANY_ARGUMENTS
    confirm: bool = False
    correctable: bool = True
    idempotent: bool = False
    screened: bool = False
    timeout: float | None = None


class _FrameworkTool(Tool):
    """The framework judges the model's arguments, by its own rules. The schema is for a person's."""

    def __init__(self, use: ToolUse, run: Run, **options: Any) -> None:
        async def function(**args: Json) -> Json:
            return (await run(args)).to_result()

        schema = use.schema if use.correctable else {"type": "object", "const": use.args}
        super().__init__(function, name=use.name, description="", schema=schema, **options)
        self._proposed = use.args

    def bind(self, args: Json) -> partial[Any]:
        return partial(self.function, **args) if args == self._proposed else super().bind(args)


class Recorder:
    """With a `label`, it records a run inside or beside the turn's own, which says nothing aloud."""

    def __init__(self, turn: Turn, options: Options, label: str = "") -> None:
        self.turn, self.options, self._label = turn, options, label
        self.earlier: list[TurnRecord] = []
        self.newest_calls: list[tuple[str, str]] = []  # The id and name of each in the newest reply.
        self.held = False  # Whether replies wait for a guardrail, and so only the output is said.
        self._deps: Any = None  # Only those made for this turn: shared ones outlive a replay.
        self._replaces = False
        self._replies = self._steering = 0
        self._text = ""  # Of the newest reply.
        self._ids: set[str] = set()
        self._keys: dict[str, str] = {}
        self._uses: Counter[str] = Counter()
        self._given: dict[str, Json] = {}

    def nested(self, *identity: Json) -> "Recorder":
        """Equal runs are counted within each call, since a replay skips the calls that have finished."""
        try:
            within = current_call().id
        except InvalidInput:
            within = ""
        name = values.digest(*identity)[:10]
        self._uses[f"{within} {name}"] += 1
        inner = Recorder(self.turn, self.options, f"nested-{name}-{self._uses[f'{within} {name}']}-")
        inner._deps = self._deps
        return inner

    async def make_deps(self) -> Any:
        given = self.options.deps
        if not (inspect.isroutine(given) or inspect.isclass(given) or isinstance(given, partial)):
            return given
        made = self.options.deps(self.turn)
        self._deps = await made if inspect.isawaitable(made) else made
        return self._deps

    async def conversation(self) -> list[past.Item]:
        """Earlier turns, and last the message that this one answers."""
        turn, framework = self.turn, self.options.framework
        opening = user_message(turn.input, turn.images, turn.files, pdf=True, strict=True)
        self.earlier = await turn.history(limit=self.options.history)
        items = list(past.items_of(self.earlier, framework))
        self._ids.update(item.id for item in items if isinstance(item, past.Result))
        return [*items, past.User(opening)]

    async def steering(self) -> dict[str, str]:
        """The messages that have come for the running turn, by id."""
        texts = [] if self._label else await self.turn.inbox()
        first, self._steering = self._steering, self._steering + len(texts)
        return {past.steering_id(number): text for number, text in enumerate(texts, first)}

    async def _step(self, key: str, function: Callable[[], Any], *, wait: bool = True) -> Json:
        # A replay knows a step by the task that made it, and a framework's tasks may begin with random ids.
        # This one has no parent, so it is the same in every attempt.
        return await asyncio.Task(self.turn.step(key, function, wait=wait))

    async def reply(self, ask_model: Callable[[Request], Awaitable[Json]]) -> Json:
        """The model's reply in the framework's JSON, from `ask_model` or from the log."""
        turn, aloud = self.turn, not (self._label or self.held)
        before = len(turn.text), len(turn.reasoning)

        def said() -> tuple[str, str]:
            return (turn.text[before[0] :], turn.reasoning[before[1] :]) if aloud else ("", "")

        async def live() -> Json:
            request, cost = Request(turn, aloud, self._ids), await turn.report_usage()
            try:
                native = await ask_model(request)
            except Exception:
                await turn.unsay(*map(len, said()))  # The framework may ask again.
                raise
            given, made, cached = request.tokens
            await turn.report_usage(given, made, cached_tokens=cached, request=cost)
            reply = {"by": self.options.framework, "calls": request.calls, "steering": self._steering}
            marks = {name: True for name, on in (("held", self.held), ("replaces", self._replaces)) if on}
            return reply | marks | {"said": cut_said(native, said()), "native": native}

        reply = await self._step(self._label + REPLY, live)
        self.newest_calls, self._text = reply["calls"], said()[0]
        for index, (id, _) in enumerate(self.newest_calls):
            self._ids.add(id)
            self._keys[id] = f"{self._label}{self._replies}.{index}"
        self._replies, self._replaces = self._replies + 1, False
        return native_of(reply, said())

    async def call(self, use: ToolUse, run: Run) -> Outcome:
        """`run` gets the arguments, which a person may have corrected. It is not run in a replay."""
        if key := self._keys.get(use.id or ""):
            self._uses[key] += 1
            key += f" {self._uses[key]}" * (self._uses[key] > 1) + f" {SCREENED}" * use.screened
        ran = False

        async def watched(args: Json) -> Outcome:
            nonlocal ran
            ran, before = True, deps.snapshot(self._deps)
            return (await run(args))._replace(deps=deps.changes(self._deps, before))

        tool = _FrameworkTool(
            use,
            watched,
            confirm=use.confirm,
            approver=self.options.approver_of(use.name),
            idempotent=use.idempotent or use.name in self.options.idempotent,
            timeout=use.timeout,
        )
        outcome = Outcome.of((await self.turn.call_all([Call(tool, use.args, key)]))[0])
        if outcome.deps and not ran and self._deps is not None:
            deps.restore(self._deps, outcome.deps, use.name)
        return outcome

    def made(self, id: str) -> bool:
        """Whether the model's call with this id came to be a call of the kernel's."""
        return self._keys.get(id, "") in self._uses

    async def ask(self, prompt: str, schema: Json, details: Json, use: ToolUse | None = None) -> Json:
        """Any JSON from a person, as the one field of a form. `use` is the call that wants it."""
        field = dict(schema or {})
        form = {"type": "object", "required": ["answer"], "$defs": field.pop("$defs", {})}
        form["properties"] = {"answer": field}
        approver = self.options.approver_of(use.name if use else "")
        if key := self._keys.get((use and use.id) or ""):
            key += f" {self._uses[key]}"
        return (await self.turn.ask(prompt, form, key=key, details=details, approver=approver))["answer"]

    def gives(self, id: str, content: Json) -> None:
        """Note a message as later turns would rebuild it from the log."""
        self._given[id] = content

    async def tells(self, contents: Mapping[str, Json]) -> None:
        """Keep the messages that the framework has since changed, or made itself, for later turns."""
        changed = {
            id: content
            for id, content in contents.items()
            if (id in self._given or id in self._keys) and self._given.get(id) != content
        }
        if changed and not self._label:
            self._given.update(changed)
            await self._step(TOLD, lambda: changed, wait=False)

    async def block(self) -> None:
        """Keep this turn's input from later turns."""
        await self.turn.step(BLOCKED, lambda: None)

    async def take_back(self) -> None:
        """The framework has rejected the newest reply."""
        await self.turn.unsay(len(self._text))
        self._text, self._replaces = "", True

    async def finish(self, output: object, *, unsaid: bool = False) -> object:
        """The turn's output: None if it only repeats the text, unless a sub-agent's caller needs it."""
        if isinstance(output, str) and (unsaid or self.held):
            await Request(self.turn, True, set()).say(output)
            self._text = output
        repeats = isinstance(output, str) and output.strip() == self._text.strip()
        return None if repeats and self.turn.slice is None else output
