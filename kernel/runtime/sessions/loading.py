"""A session's unfinished turns, folded from the store. That costs the same however long its history is."""

from ...core.fold import SessionState
from ...stores.base import Head
from ..heads import summary_state, unfinished
from ..reading.archive import Archive
from ..reading.turns import TurnReader, folding
from ..session_log import SessionLog

KEPT_SESSIONS = 8
KEPT_CHARACTERS = 1_000_000
FEW_TURNS = 4


async def load_state(archive: Archive, head: Head) -> SessionState:
    with folding(head.name):
        state, (_, scheduled, others_from) = summary_state(head), unfinished(head)
        state.seq = head.seq if others_from is None else others_from - 1
        while state.seq < head.seq:
            for event in await archive.page(head.name, state.seq, head.seq, head.uid):
                state.apply_to_turns(event)
        if older := [id for id in scheduled if id not in state.turns]:
            turns = await TurnReader(archive.store, head.name).each(older)
            state.turns = {turn.record.id: turn for turn in turns} | state.turns
            state.current = state.current or next((turn for turn in turns if turn.record.attempts), None)
    return state


class Loader:
    """Keeps the last few sessions that have many scheduled messages, which each command would fold anew."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._kept: dict[str, SessionLog] = {}

    async def load(self, head: Head) -> SessionState:
        if (old := self._kept.pop(head.name, None)) and old.state.current is None:
            written = old.head.uid, old.head.epoch, old.head.seq
            if head.summary and written == (head.uid, head.epoch, head.seq) and old.state.seq == head.seq:
                return old.state
        return await load_state(self._archive, head)

    def keep(self, log: SessionLog) -> None:
        turns = log.state.turns.values()
        if len(turns) > FEW_TURNS and sum(len(turn.record.input) for turn in turns) < KEPT_CHARACTERS:
            self._kept[log.head.name] = log
            if len(self._kept) > KEPT_SESSIONS:
                del self._kept[next(iter(self._kept))]
