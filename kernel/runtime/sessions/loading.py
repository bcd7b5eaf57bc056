"""A session's unfinished turns, folded from the store. That costs the same however long its history is."""

from ...core.fold import SessionState
from ...stores.base import Head
from ..heads import summary_state, unfinished
from ..reading.archive import Archive
from ..reading.turns import folding


async def load_state(archive: Archive, head: Head) -> SessionState:
    with folding(head.name):
        state, (_, scheduled, others_from) = summary_state(head), unfinished(head)
        state.seq = head.seq if others_from is None else others_from - 1
        while state.seq < head.seq:
            for event in await archive.page(head.name, state.seq, head.seq, head.uid):
                state.apply_to_turns(event)
        if older := [id for id in scheduled if id not in state.turns]:
            turns = [turn for id in older if (turn := await archive.turn(head.name, id))]
            state.turns = {turn.record.id: turn for turn in turns} | state.turns
            state.current = state.current or next((turn for turn in turns if turn.record.attempts), None)
    return state
