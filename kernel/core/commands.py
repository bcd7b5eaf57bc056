"""The changes a caller can ask of a session. Each is plain JSON data, and safe to repeat.

`principal` and `roles` say who asks, and None is the operator. A server sets them, and `inner`, itself.
"""

from typing import Literal, get_args

from attrs import Factory, frozen

from . import values
from .errors import InvalidInput
from .limits import Limits
from .records import File, Image
from .values import Json

IfBusy = Literal["queue", "reject", "interrupt", "steer"]
PATH_BYTES = 4096
TITLE_BYTES = 1024


@frozen
class Send:
    text: str
    key: str | None = None
    if_busy: IfBusy = "queue"
    metadata: Json = None
    images: list[Image] = Factory(list)
    principal: str | None = None
    files: list[File] = Factory(list)
    at: float | None = None
    inner: bool = False  # Whether a turn sent it.

    def check(self, limits: Limits) -> None:
        values.check_text(self.text, "the message", limits.input_bytes)
        if self.key is not None:
            values.check_name(self.key, "the key")
        if self.if_busy not in _POLICIES:
            raise InvalidInput(f"if_busy must be one of {', '.join(_POLICIES)}, not {self.if_busy!r}")
        if self.metadata is not None:
            values.encode(self.metadata, "the metadata", limits.note_bytes)
        if self.at is not None:
            values.check_time(self.at, "at")
            if self.if_busy != "queue":
                raise InvalidInput(
                    f"a message with `at` waits in the queue, so if_busy cannot be {self.if_busy!r}"
                )
        if self.images or self.files:
            if not all(isinstance(image, Image) for image in self.images):
                raise InvalidInput("images must be kernel.Image values")
            if not all(isinstance(file, File) for file in self.files):
                raise InvalidInput("files must be kernel.File values")
            if self.if_busy == "steer":
                raise InvalidInput("a steering message cannot carry images or files")
            size = sum(len(image.data) for image in self.images)
            size += sum(len(file.data) + len(file.name) for file in self.files)
            values.check_size(
                size, limits.image_bytes, "the image and file data" if self.files else "the image data"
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
    roles: list[str] = Factory(list)
    reason: str | None = None
    args: Json = None
    always: bool = False

    def check(self, limits: Limits) -> None:
        values.check_name(self.ask_id, "the ask id")
        values.encode(self.value, "the answer", limits.argument_bytes)
        values.encode(self.args, "the corrected arguments", limits.argument_bytes)
        if self.reason is not None:
            values.check_text(self.reason, "the reason", limits.note_bytes)
        if not isinstance(self.always, bool):
            raise InvalidInput("always must be true or false")


@frozen
class SetDirectory:
    path: str

    def check(self, limits: Limits) -> None:
        values.check_text(self.path, "the directory", PATH_BYTES)


@frozen
class Signal:
    name: str
    value: Json = None
    key: str | None = None
    principal: str | None = None
    roles: list[str] = Factory(list)

    def check(self, limits: Limits) -> None:
        values.check_name(self.name, "the signal's name")
        values.encode(self.value, "the signal's value", limits.argument_bytes)
        if self.key is not None:
            values.check_name(self.key, "the key")


@frozen
class Update:
    title: str | None = None
    metadata: Json = None

    def check(self, limits: Limits) -> None:
        if self.title is not None:
            values.check_text(self.title, "the title", TITLE_BYTES)
        values.encode(self.metadata, "the metadata", limits.note_bytes)


@frozen
class Rewind:
    turn_id: str

    def check(self, limits: Limits) -> None:
        values.check_name(self.turn_id, "the turn id")


@frozen
class Revoke:
    tool: str
    principal: str | None = None

    def check(self, limits: Limits) -> None:
        values.check_name(self.tool, "the tool's name")


Command = Send | Cancel | Answer | SetDirectory | Signal | Update | Rewind | Revoke
_POLICIES = get_args(IfBusy)
