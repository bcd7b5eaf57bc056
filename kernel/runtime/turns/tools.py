"""Tools: functions with a name, a description and a schema for their arguments."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypedDict, Unpack, get_args, get_origin, overload

from ...core import json_schema, results, revival
from ...core.annotations import Field, hints
from ...core.errors import InvalidAnswer, InvalidInput, describe_fields
from ...core.schema import Checker, Form, Schema
from ...core.values import Json, check_name, check_seconds

CONFIRM_SECONDS = 24 * 3600.0


class InvalidArguments(InvalidInput):
    """`errors` maps each argument ("" for all of them) to what is wrong with it."""

    def __init__(self, errors: Mapping[str, str]) -> None:
        self.errors = dict(errors)
        super().__init__(f"invalid arguments: {describe_fields(errors)}")


class Tool:
    """Run it with `turn.call`. It is not callable, so that nothing skips its confirmation by accident.

    With an explicit `schema`, the function gets the arguments as plain JSON, by keyword.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Schema | None = None,
        confirm: bool | Callable[..., bool] | None = None,
        confirm_timeout: float | None = CONFIRM_SECONDS,
        approver: str | None = None,
        aliases: Iterable[str] = (),
        idempotent: bool = False,
        parallel: bool = False,
        timeout: float | None = None,
    ) -> None:
        self.function = function
        inner = function.func if isinstance(function, partial) else function
        code = inner if inspect.isroutine(inner) or inspect.isclass(inner) else type(inner).__call__
        self.name = check_name(name or getattr(inner, "__name__", None), "a tool's name")
        self.description = (inspect.getdoc(inner) or "") if description is None else description
        former = [aliases] if isinstance(aliases, str) else aliases
        self.aliases = tuple(check_name(alias, "a tool's alias") for alias in former)
        self.approver = None if approver is None else check_name(approver, "a tool's approver")
        self.idempotent = _flag(idempotent, "idempotent")
        self.parallel = _flag(parallel, "parallel")
        self.timeout = _seconds(timeout, "timeout")
        self.confirm_timeout = _seconds(confirm_timeout, "confirm_timeout")
        self.is_async = inspect.iscoroutinefunction(code)
        # Whoever names an approver expects approvals, unless they say otherwise.
        confirm = approver is not None if confirm is None else confirm
        annotated = inner if hasattr(inner, "__wrapped__") or inspect.isclass(inner) else code
        self._form: Form | _PlainForm
        try:
            if inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code):
                raise InvalidInput("it must return its result, not yield it")
            kinds = _hints(annotated, needed=schema is None)
            fields = _parameters(function, kinds) if schema is None else None
            self._form = _PlainForm(schema) if fields is None else Form.of_fields(fields)
            returns = _awaited(kinds.get("return", Any))
            revival.check_storable(returns)
            self._returns = Any if revival.is_plain(returns) else returns
            self.confirm = _rule(confirm, fields) if callable(confirm) else _flag(confirm, "confirm")
        except (InvalidInput, TypeError) as error:
            raise InvalidInput(f"tool {self.name}: {error}") from None
        self.schema: Schema = self._form.schema

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    def bind(self, args: Json) -> partial[Any]:
        """The function with its arguments and their defaults in place. Raises `InvalidArguments`."""
        if not isinstance(args, dict):
            raise InvalidArguments({"": "expected an object"})
        try:
            return partial(self.function, **self._form.parse(args))
        except InvalidAnswer as error:
            raise InvalidArguments(error.errors) from None

    def canonical(self, args: Json) -> Json:
        """`args` under today's signature, for comparing one call with another."""
        return self._form.canonical(args)

    def dump(self, result: Any) -> object:
        """What the function returned, ready for `values.encode`."""
        return results.storable(result)

    def restore(self, result: Json) -> Any:
        """A stored result as the function's annotation has it."""
        return revival.revive(result, self._returns)


class _PlainForm:
    """Arguments that stay JSON, under a schema that was given."""

    def __init__(self, schema: Json) -> None:
        if not isinstance(schema, dict):
            raise InvalidInput("its schema must be a dict")
        self.schema = schema
        self._checker = Checker(schema)

    def parse(self, args: Json) -> Json:
        if problems := self._checker.problems(args):
            raise InvalidAnswer(problems)
        return args

    def canonical(self, args: Json) -> Json:
        return json_schema.canonical(args, self.schema)


def _hints(function: Any, needed: bool) -> dict[str, Any]:
    with suppress(*() if needed else (InvalidInput, TypeError)):
        return hints(function)
    return {}


def _parameters(function: Callable[..., Any], kinds: dict[str, Any]) -> list[Field]:
    # What a partial has bound is settled: a model may neither see it nor replace it.
    bound = function.keywords if isinstance(function, partial) else {}
    fields = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InvalidInput(f"its parameter {parameter} cannot be given by name")
        if name not in bound:
            required = parameter.default is parameter.empty
            fields.append(Field(name, kinds.get(name, Any), required, parameter.default))
    return fields


def _awaited(returns: Any) -> Any:
    return get_args(returns)[-1] if get_origin(returns) in (Awaitable, Coroutine) else returns


def _rule(confirm: Callable[..., bool], fields: list[Field] | None) -> Callable[..., bool]:
    """`confirm`, taking all the tool's arguments and passing on those that it names."""
    if inspect.iscoroutinefunction(confirm) or inspect.iscoroutinefunction(type(confirm).__call__):
        raise InvalidInput("confirm must be a plain function, not an async one")
    signature = inspect.signature(confirm)
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())

    def named(args: Mapping[str, Any]) -> Mapping[str, Any]:
        return args if takes_all else {name: args[name] for name in signature.parameters if name in args}

    try:
        if fields is not None:
            signature.bind(**named({field.name: None for field in fields}))
    except TypeError as error:
        raise InvalidInput(f"confirm must take the tool's arguments by name: {error}") from None
    return lambda **args: bool(confirm(**named(args)))


def _flag(value: object, option: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidInput(f"a tool's {option} must be True or False, not {value!r}")
    return value


def _seconds(value: float | None, option: str) -> float | None:
    return None if value is None else check_seconds(value, f"a tool's {option}")


class Options(TypedDict, total=False):
    name: str | None
    description: str | None
    confirm: bool | Callable[..., bool] | None
    confirm_timeout: float | None
    approver: str | None
    aliases: Iterable[str]
    idempotent: bool
    parallel: bool
    timeout: float | None


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[Options]) -> Tool: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a function a tool. A synchronous one runs in a thread.

    `confirm`: a person approves each call, or each for which this function of the arguments is true.
    `approver`: the role that may approve. `aliases`: former names. `idempotent`: a call that was cut off
    may simply run again. `parallel`: it may run beside its neighbours in a model's reply.
    """
    return partial(Tool, **options) if function is None else Tool(function, **options)
