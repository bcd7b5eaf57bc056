"""What one model is not shown of one session, because its provider refused it."""

from collections.abc import Iterable, Sequence

from attrs import asdict, evolve, frozen

from ...core.values import Json
from ...models.base import AssistantMessage, Message, ToolResult
from .messages import attachments, status_only, without_attachments


@frozen
class Omissions:
    turns: frozenset[str] = frozenset()  # Shown as a stub.
    calls: frozenset[str] = frozenset()  # Shown by name and status.
    attached: frozenset[str] = frozenset()  # See `owner_of`.
    tools: frozenset[str] = frozenset()  # Digests of their specs.
    after: str | None = None  # This turn and those before it are not shown.
    most_characters: int | None = None
    most_turns: int | None = None
    most_attachments: int | None = None

    @classmethod
    def from_json(cls, data: Json) -> "Omissions":
        fields: Json = {name: frozenset(v) if isinstance(v, list) else v for name, v in data.items()}
        return cls(**fields)

    def to_json(self) -> Json:
        fields = asdict(self, recurse=False, filter=lambda _, value: value not in (None, frozenset()))
        return {
            name: sorted(value) if isinstance(value, frozenset) else value for name, value in fields.items()
        }

    def plus(self, **more: Iterable[str]) -> "Omissions":
        joined: Json = {name: getattr(self, name) | frozenset(ids) for name, ids in more.items()}
        return evolve(self, **joined)

    def applied(
        self, earlier: Iterable[tuple[str, Sequence[Message]]], own: Sequence[Message]
    ) -> list[Message]:
        """The messages of earlier turns, each given with its id, and then those of the running turn."""
        shown = [self._shown(message, turn_id) for turn_id, messages in earlier for message in messages]
        opening = len(shown)
        shown += [own[0], *(self._shown(message, "") for message in own[1:])]
        if self.most_attachments is not None:
            room = self.most_attachments - len(attachments(own[0]))
            for index in reversed(range(len(shown))):
                if index != opening and (room := room - len(attachments(shown[index]))) < 0:
                    shown[index] = without_attachments(shown[index])
        return shown

    def _shown(self, message: Message, turn_id: str) -> Message:
        if isinstance(message, AssistantMessage):
            if not any(call.id in self.calls for call in message.calls):
                return message
            calls = [
                evolve(call, arguments="{}") if call.id in self.calls else call for call in message.calls
            ]
            return AssistantMessage(
                "" if all(call.id in self.calls for call in calls) else message.text, tuple(calls)
            )
        if isinstance(message, ToolResult) and message.call_id in self.calls:
            return status_only(message)
        return without_attachments(message) if owner_of(message, turn_id) in self.attached else message


NOTHING = Omissions()


def owner_of(message: Message, turn_id: str) -> str:
    """What a message's attachments are known by."""
    return message.call_id if isinstance(message, ToolResult) else turn_id
