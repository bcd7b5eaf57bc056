"""The types that pydantic describes and validates. It is imported only once one of them is met."""

from typing import Any, get_args

import orjson

from .annotations import NO_DEFAULT, unwrap
from .errors import InvalidAnswer, InvalidInput
from .json_schema import DEFINITIONS, MOST_PROBLEMS, OWN_PATTERN, QUIET_DEFAULT, Schema, dotted, rewrite
from .values import Json

_PACKAGES = ("pydantic", "pydantic_core", "annotated_types")
_HOOKS = ("__get_pydantic_core_schema__", "__pydantic_validator__", "__pydantic_config__")


def is_its_own(thing: Any) -> bool:
    """Whether a class, or a note in `Annotated`, means something to pydantic alone."""
    cls = thing if isinstance(thing, type) else type(thing)
    if any(base.__module__.startswith("pydantic.v1") for base in cls.__mro__):
        raise InvalidInput(f"{cls.__name__} is from pydantic.v1, and only pydantic 2 is supported")
    return any(base.__module__.partition(".")[0] in _PACKAGES for base in cls.__mro__) or any(
        hasattr(cls, hook) for hook in _HOOKS
    )


def is_field(default: object) -> bool:
    return is_its_own(default) and hasattr(type(default), "is_required")


def mentioned_in(kind: Any) -> bool:
    kind, notes = unwrap(kind)
    return any(map(is_its_own, (kind, *notes))) or any(map(mentioned_in, get_args(kind)))


class Adapter:
    """One value as pydantic sees it: the only field of a model, where every option of `Field` applies."""

    def __init__(self, kind: Any, default: Any = NO_DEFAULT) -> None:
        try:
            import pydantic
        except ImportError:
            raise InvalidInput(f"the constraints of {kind!r} need pydantic, which is not installed") from None

        field: Any = kind if default is NO_DEFAULT else (kind, default)
        try:
            self._model: Any = pydantic.create_model("Value", value=field)
            whole = self._model.model_json_schema(schema_generator=_generator())
            ((self._key, schema),) = whole["properties"].items()
        except (pydantic.PydanticUserError, NameError, TypeError, ValueError) as error:
            raise InvalidInput(f"pydantic cannot describe {kind!r}: {str(error).splitlines()[0]}") from None
        info = self._model.model_fields["value"]
        if getattr(info, "default_factory_takes_validated_data", False):
            raise InvalidInput("a default that depends on other fields works only inside a pydantic model")
        self.required = info.is_required()
        self.alias: str | None = None if info.validation_alias is None else self._key
        self.definitions: dict[str, Schema] = {}  # Those of the models that contain themselves.
        self.schema = self._inlined(schema, whole.get("$defs", {}), ())

    def _inlined(self, schema: Schema, known: dict[str, Schema], inside: tuple[str, ...]) -> Schema:
        def inline(each: Schema) -> Schema:
            each.pop("discriminator", None)  # It names definitions, and each option's constant says as much.
            if (name := each.get("$ref", "").removeprefix(DEFINITIONS)) not in known:
                return each
            if name in inside:
                self.definitions = known
                return each
            del each["$ref"]
            return self._inlined(known[name], known, (*inside, name)) | each

        return dict(rewrite(schema, inline))

    def default(self) -> Any:
        return self._model().value

    def read(self, value: Json) -> Any:
        """Raises `InvalidAnswer` with what pydantic and the user's validators say against it."""
        import pydantic

        try:
            return self._model.model_validate_json(orjson.dumps({self._key: value})).value
        except pydantic.ValidationError as error:
            errors = error.errors(include_url=False, include_input=False)[:MOST_PROBLEMS]
        raise InvalidAnswer({dotted(each["loc"][1:]): _message(each) for each in errors})


def _message(error: Any) -> str:
    own = error.get("ctx", {}).get("error")
    return str(own) if isinstance(own, Exception) and str(own) else str(error["msg"])


def _generator() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False  # It would only repeat the field's name.

        def str_schema(self, schema: Any) -> Schema:
            return {OWN_PATTERN if k == "pattern" else k: v for k, v in super().str_schema(schema).items()}

        def default_schema(self, schema: Any) -> Schema:
            empty = schema.get("default_factory") in (list, set, dict)
            quiet: Schema = (
                {QUIET_DEFAULT: {} if schema.get("default_factory") is dict else []} if empty else {}
            )
            return super().default_schema(schema) | quiet

    return Generator
