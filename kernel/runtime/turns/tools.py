"""Tools: functions with a name, a description and a schema for their arguments."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, TypedDict, Unpack, get_type_hints, overload

from ...core import results
from ...core import schema as schemas
from ...core.errors import InvalidInput, describe_fields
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
        schema: schemas.Schema | None = None,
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
        self._kinds: dict[str, Any] = {}
        self._defaults: dict[str, Any] = {}
        self._returns: Any = None
        self.schema = (
            self._read_signature(inner if hasattr(inner, "__wrapped__") else code)
            if schema is None
            else schema
        )
        # Whoever names an approver expects approvals, unless they say otherwise.
        confirm = approver is not None if confirm is None else confirm
        self.confirm: bool | Callable[..., bool] = (
            self._rule(confirm, schema is None) if callable(confirm) else _flag(confirm, "confirm")
        )

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    def _rule(self, confirm: Callable[..., bool], closed: bool) -> Callable[..., bool]:
        """`confirm`, taking all the tool's arguments and passing on those that it names."""
        if inspect.iscoroutinefunction(confirm) or inspect.iscoroutinefunction(type(confirm).__call__):
            raise InvalidInput(f"tool {self.name}: confirm must be a plain function, not an async one")
        signature = inspect.signature(confirm)
        takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())

        def named(args: Mapping[str, Any]) -> Mapping[str, Any]:
            return args if takes_all else {name: args[name] for name in signature.parameters if name in args}

        try:
            if closed:
                signature.bind(**named(self.schema["properties"]))
        except TypeError as error:
            raise InvalidInput(
                f"tool {self.name}: confirm must take its arguments by name: {error}"
            ) from None
        return lambda **args: bool(confirm(**named(args)))

    def _read_signature(self, code: object) -> schemas.Schema:
        fields = []
        try:
            hints = get_type_hints(code, include_extras=True)
            # What a partial has bound is settled: a model may neither see it nor replace it.
            bound = self.function.keywords if isinstance(self.function, partial) else {}
            for name, parameter in inspect.signature(self.function).parameters.items():
                if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                    raise InvalidInput(f"its parameter {parameter} cannot be given by name")
                if name not in bound:
                    required = parameter.default is parameter.empty
                    fields.append(schemas.Field(name, hints.get(name, Any), required, parameter.default))
            schema = schemas.object_schema(fields)
        except (InvalidInput, NameError, TypeError) as error:
            raise InvalidInput(f"tool {self.name}: {error}") from None
        self._kinds = {field.name: field.kind for field in fields if field.kind not in (str, bool, Any)}
        self._defaults = {field.name: field.default for field in fields if not field.required}
        if results.mentions_record(returns := get_type_hints(code).get("return")):
            self._returns = returns
        return schema

    @cached_property
    def _checker(self) -> schemas.Checker:
        return schemas.Checker(self.schema)

    def bind(self, args: Json) -> Callable[[], Any]:
        """The function with its arguments in place. Raises `InvalidInput` if they do not fit."""
        problems = self._checker.problems(args) if isinstance(args, dict) else {"": "expected an object"}
        for name in () if problems else self._kinds.keys() & args.keys():
            try:
                args[name] = schemas.build(args[name], self._kinds[name])
            except Exception as error:
                problems[name] = schemas.reason(error)
        if problems:
            raise InvalidArguments(problems)
        return partial(self.function, **self._defaults | args)

    def canonical(self, args: Json) -> Json:
        """`args` under today's signature, for comparing one call with another."""
        return self._defaults | args if isinstance(args, dict) else args

    def dump(self, result: Any) -> object:
        """What the function returned, ready for `values.encode`."""
        return result

    def restore(self, result: Json) -> Any:
        """A stored result as the function's annotation has it."""
        return result if self._returns is None else results.revive(result, self._returns)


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
