"""The protocol's two kinds of interaction: what a model may ask for, and what counts as an answer.

Clients show the wording of each problem as it is, so that wording is the protocol's.
"""

import re
from collections.abc import Callable

from attrs import frozen

from ...core.errors import ToolFailed
from ...core.schema import Schema
from ...core.values import Json

# A field, and what is wrong with it. One field may have several problems.
Problems = list[tuple[str, str]]


@frozen
class Kind:
    """A spec is `{items: [...]}`. `read_items` makes that list from the one that a model wrote."""

    name: str
    capability: str
    purpose: str
    items: str
    items_schema: Schema
    values_schema: Schema
    read_items: Callable[[list[Json]], list[Json]]
    review_values: Callable[[list[Json], Json], tuple[Json, Problems]]

    @property
    def tool_name(self) -> str:
        return f"request_{self.name}"

    def spec(self, arguments: Json) -> Json:
        return {self.items: self.read_items(arguments[self.items])}

    def review(self, spec: Json, values: dict[str, Json]) -> tuple[Json, Problems]:
        """The values in their normal form, and their problems. With no spec, only the form is checked."""
        return self.review_values(spec[self.items] if spec else [], values)


def trimmed(value: Json) -> str:
    return value.strip() if isinstance(value, str) else ""


def listed(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def text_schema(description: str) -> Schema:
    return {"type": "string", "description": description}


def object_schema(required: list[str], /, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": required}


# Choices

MOST_UNKNOWN_LABELS = 10


def _read_questions(given: list[Json]) -> list[Json]:
    questions = [
        {
            "question": item["question"].strip(),
            "header": item["header"].strip(),
            "options": [_read_option(option) for option in item["options"]],
        }
        | ({"multiSelect": True} if item.get("multiSelect") else {})
        for item in given
    ]
    if len({question["header"] for question in questions}) < len(questions):
        raise ToolFailed("each question needs a header of its own")
    return questions


def _read_option(given: Json) -> Json:
    option = {"label": given} if isinstance(given, str) else given
    return {"label": option["label"].strip(), "description": trimmed(option.get("description"))}


def _review_choices(questions: list[Json], values: Json) -> tuple[Json, Problems]:
    given: dict[str, Json] = {}
    for item in listed(values.get("answers")):
        if isinstance(item, dict):
            header, other = trimmed(item.get("header")), trimmed(item.get("other"))
            labels = [label for label in map(trimmed, listed(item.get("options"))) if label]
            given.setdefault(
                header, {"header": header, "options": labels} | ({"other": other} if other else {})
            )
    asked = {question["header"]: question for question in questions} or dict.fromkeys(given)
    if not asked:
        return None, [("answers", "provide an answer for each question, or declined=true")]
    problems = [
        (header, problem)
        for header, question in asked.items()
        for problem in _answer_problems(question, given.get(header))
    ]
    return {"answers": [given.get(header) for header in asked]}, problems


def _answer_problems(question: Json, answer: Json) -> list[str]:
    if answer is None:
        return ["this question must be answered"]
    picks = len(answer["options"]) + ("other" in answer)
    if not picks:
        return ["select an option or provide an 'other' answer"]
    if question is None:
        return []
    offered = {option["label"] for option in question["options"]}
    unknown = [label for label in answer["options"] if label not in offered][:MOST_UNKNOWN_LABELS]
    problems = [f"'{label:.200}' is not one of the offered options" for label in unknown]
    if picks > 1 and not question.get("multiSelect"):
        problems.append("this question takes a single answer")
    return problems


_NOT_BLANK = {"pattern": r"\S"}
_LABEL = text_schema("What the user picks.") | _NOT_BLANK
_OPTION = object_schema(["label"], label=_LABEL, description=text_schema("A few words about it."))
_QUESTION = object_schema(
    ["question", "header", "options"],
    question=text_schema("The question in full.") | _NOT_BLANK,
    header=text_schema("A caption that no other question has.") | _NOT_BLANK | {"maxLength": 12},
    options={"type": "array", "minItems": 2, "maxItems": 4, "items": {"anyOf": [_OPTION, _LABEL]}},
    multiSelect={"type": "boolean", "description": "Whether several options may be picked."},
)
_ANSWER = object_schema(
    ["header"],
    header=text_schema("The question's header."),
    options={"type": "array", "items": text_schema("The label of an option that was picked.")},
    other=text_schema("An answer in the user's own words."),
)

CHOICES = Kind(
    "choices",
    "choice_chips",
    "Put multiple-choice questions to the user. They can always answer in their own words instead.",
    "questions",
    {"type": "array", "minItems": 1, "maxItems": 4, "items": _QUESTION},
    object_schema(["answers"], answers={"type": "array", "items": _ANSWER}),
    _read_questions,
    _review_choices,
)


# Identity intake


def _read_fields(given: list[Json]) -> list[Json]:
    fields = [{"key": item} if isinstance(item, str) else item for item in given]
    return [
        {"key": field["key"], "required": field.get("required", True)}
        | ({"label": field["label"]} if field.get("label") else {})
        for field in fields
    ]


def _email(text: str) -> str | None:
    found = re.fullmatch(r"([^@\s]+)@([^@\s.]+(?:\.[^@\s.]+)+)", text)
    return found and f"{found[1]}@{found[2].lower()}"


def _phone(text: str) -> str | None:
    """As E.164. A number with no country code is taken to be North American."""
    compact = re.sub(r"[ ().-]", "", text)
    if national := re.fullmatch(r"1?([0-9]{10})", compact):
        return f"+1{national[1]}"
    return compact if re.fullmatch(r"\+[1-9][0-9]{7,14}", compact) else None


_FORMS: dict[str, tuple[Callable[[str], str | None], str]] = {
    "name": (str, ""),
    "email": (_email, "must be a valid email address"),
    "phone": (_phone, "must be a valid phone number (include your country code, e.g. +1 555 123 4567)"),
}


def _review_identity(fields: list[Json], values: Json) -> tuple[Json, Problems]:
    given = {key: form(text) for key, (form, _) in _FORMS.items() if (text := trimmed(values.get(key)))}
    if not given:
        return None, [("values", "provide at least one of name/email/phone, or declined=true")]
    missing = [field["key"] for field in fields if field["required"] and field["key"] not in given]
    malformed = [(key, _FORMS[key][1]) for key, value in given.items() if value is None]
    return given, [(key, "this field is required") for key in missing] + malformed


_KEY = {"type": "string", "enum": list(_FORMS)}
_FIELD = object_schema(
    ["key"],
    key=_KEY,
    required={"type": "boolean", "description": "True unless you say otherwise."},
    label=text_schema("A caption in place of the usual one."),
)

IDENTITY_INTAKE = Kind(
    "identity_intake",
    "identity_form",
    "Get the user's name, email address or phone number. Use this whenever you need any of them.",
    "fields",
    {"type": "array", "minItems": 1, "items": {"anyOf": [_FIELD, _KEY]}},
    object_schema([], **{key: {"type": "string"} for key in _FORMS}),
    _read_fields,
    _review_identity,
)

KINDS = {kind.name: kind for kind in (CHOICES, IDENTITY_INTAKE)}
