"""Tools: functions with a name, a description and a schema for their arguments."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, get_type_hints, overload

from ...core import results
from ...core import schema as schemas
from ...core.errors import InvalidInput, describe_fields
from ...core.values import Json, check_name, check_seconds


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
        confirm: bool = False,
        idempotent: bool = False,
        timeout: float | None = None,
    ) -> None:
        self.function = function
        inner = function.func if isinstance(function, partial) else function
        code = inner if inspect.isroutine(inner) or inspect.isclass(inner) else type(inner).__call__
        self.name = check_name(name or getattr(inner, "__name__", None), "a tool's name")
        self.description = (inspect.getdoc(inner) or "") if description is None else description
        self.confirm = confirm
        self.idempotent = idempotent
        self.timeout = None if timeout is None else check_seconds(timeout, "a tool's timeout")
        self.is_async = inspect.iscoroutinefunction(code)
        self._kinds: dict[str, Any] = {}
        self._returns: Any = None
        self.schema = (
            self._read_signature(inner if hasattr(inner, "__wrapped__") else code)
            if schema is None
            else schema
        )

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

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
            raise InvalidInput(f"invalid arguments: {describe_fields(problems)}")
        return partial(self.function, **args)

    def restore(self, result: Json) -> Any:
        """A stored result as the function's annotation has it."""
        return result if self._returns is None else results.revive(result, self._returns)


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, confirm: bool = False, idempotent: bool = False, timeout: float | None = None
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a tool. A synchronous one runs in a thread.

    `confirm`: a person approves each call. `idempotent`: a call that was cut off may simply run again.
    """
    return partial(Tool, **options) if function is None else Tool(function, **options)
