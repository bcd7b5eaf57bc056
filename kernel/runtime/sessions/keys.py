"""Keys that make a message or a signal safe to send again.

Its id is a digest of its key, so the store's index of ids is also the index of keys.
"""

from collections.abc import Callable

from ...core import events as e
from ...core.fold import SessionState
from ...core.rows import unpack
from ...core.values import digest
from ...stores.base import Head
from ..reading.archive import Archive

Unsaved = Callable[[str], e.Event | None]


async def find(archive: Archive, name: str, id: str, unsaved: Unsaved) -> e.Event | None:
    pending = unsaved(id)
    row = await archive.store.find(name, id)
    return unpack([row])[0] if row else pending


async def find_message(
    archive: Archive, head: Head, state: SessionState, key: str, unsaved: Unsaved = lambda id: None
) -> tuple[str, e.TurnAccepted | e.Steered | None]:
    """The id that `key` stands for, and the message that has it, if any. A rewind frees a key."""
    uses = 0
    while True:
        id = digest(head.uid, key, uses) if uses else digest(head.uid, key)
        earlier = await find(archive, head.name, id, unsaved)
        assert earlier is None or isinstance(earlier, e.TurnAccepted | e.Steered)
        if earlier is None or not state.rewound or earlier.seq > state.rewound[-1][1]:
            return id, earlier
        # Steering that was left unread has become a turn under its own id.
        turn = await archive.turn(head.name, id) or await archive.turn(head.name, earlier.turn_id)
        if turn is None or not state.hides(turn):
            return id, earlier
        uses += 1
