"""The changes a caller can ask of a session. Each is plain JSON data, and safe to repeat."""

from typing import Literal, get_args

from attrs import Factory, frozen

from . import values
from .errors import InvalidInput
from .limits import Limits
from .records import Image
from .values import Json

IfBusy = Literal["queue", "reject", "interrupt", "steer"]
PATH_BYTES = 4096


@frozen
class Send:
    text: str
    key: str | None = None
    if_busy: IfBusy = "queue"
    metadata: Json = None
    images: list[Image] = Factory(list)
    principal: str | None = None

    def check(self, limits: Limits) -> None:
        values.check_text(self.text, "the message", limits.input_bytes)
        if self.key is not None:
            values.check_name(self.key, "the key")
        if self.if_busy not in _POLICIES:
            raise InvalidInput(f"if_busy must be one of {', '.join(_POLICIES)}, not {self.if_busy!r}")
        if self.metadata is not None:
            values.encode(self.metadata, "the metadata", limits.note_bytes)
        if self.images:
            if not all(isinstance(image, Image) for image in self.images):
                raise InvalidInput("images must be kernel.Image values")
            if self.if_busy == "steer":
                raise InvalidInput("a steering message cannot carry images")
            values.check_size(
                sum(len(image.data) for image in self.images), limits.image_bytes, "the image data"
            )


@frozen
class Cancel:
    turn_id: str
    and_the_rest: bool = False  # Every unfinished turn at once, so that none starts in another's place.

    def check(self, limits: Limits) -> None:
        values.check_name(self.turn_id, "the turn id")


@frozen
class Answer:
    ask_id: str
    value: Json
    principal: str | None = None

    def check(self, limits: Limits) -> None:
        values.check_name(self.ask_id, "the ask id")
        values.encode(self.value, "the answer", limits.argument_bytes)


@frozen
class SetDirectory:
    path: str

    def check(self, limits: Limits) -> None:
        values.check_text(self.path, "the directory", PATH_BYTES)


Command = Send | Cancel | Answer | SetDirectory
_POLICIES = get_args(IfBusy)
