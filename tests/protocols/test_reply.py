"""No text twice: what is sent after a retry, a wake or a restart."""

from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernel.core import events as e
from kernel.protocols.chat.reply import Reply, Words
from kernel.protocols.retelling import Retelling


@pytest.mark.parametrize(
    ("again", "sent"),
    [
        (["One. ", "Two. Thr", "ee."], "ee."),
        (["One. Tw", "o. Four."], "\n\nFour."),
        (["One. Two. Thirty."], "\n\nThirty."),
        (["One. Too."], "\n\nToo."),
        (["Once."], "\n\nOnce."),
    ],
)
def test_other_words_start_over_from_their_sentence(again, sent):
    retelling = Retelling()
    retelling.take_back(retelling.add("One. Two. Thr"))
    assert "".join(map(retelling.add, again)) == sent


def test_what_came_before_a_call_is_not_said_again():
    retelling = Retelling()
    retelling.add("Looking")
    retelling.pause()
    retelling.add("It is 4")
    retelling.take_back("LookingIt is 4")
    assert retelling.add("LookingIt is 5") == "\n\nIt is 5"


@given(st.lists(st.text("ab. ", min_size=1, max_size=4) | st.integers(1, 6) | st.sampled_from([None, ()])))
def test_the_parts_are_the_turns_text_and_never_change_what_they_have_said(steps):
    seq = count(2)
    reply, longest = Reply(e.TurnAccepted(1, "t", "", "/", 0)), {}

    def apply(kind, *fields):
        reply.apply(kind(next(seq), "t", *fields))
        for part in reply.parts:
            if isinstance(part, Words):
                earlier = longest.get(part.id, "")
                assert part.text.startswith(earlier) or earlier.startswith(part.text)
                longest[part.id] = max(earlier, part.text, key=len)

    for step in [None, *steps]:
        if step is None:
            apply(e.TurnStarted, reply.record.attempts + 1)
        elif step == ():
            apply(e.CallOpened, id := f"t.{next(seq)}", "tool", {}, "", "external", None, "")
            apply(e.CallEnded, id, "completed")
        elif isinstance(step, str):
            apply(e.TextAdded, step)
        else:
            apply(e.TextRemoved, min(step, len(reply.record.text)), 0)
        words = [part for part in reply.parts if isinstance(part, Words)]
        assert "".join(part.text[: reply.standing(part)] for part in words) == reply.record.text
    apply(e.TurnEnded, "completed", 0)
    assert "".join(part.text for part in reply.parts if isinstance(part, Words)) == reply.record.text


def test_a_call_that_a_restart_cut_off_stays_out_of_an_open_asks_step():
    """The AI SDK's client sends no answer while a call of that step has no outcome."""
    seq, reply = count(2), Reply(e.TurnAccepted(1, "t", "", "/", 0))

    def apply(kind, *fields):
        reply.apply(kind(next(seq), "t", *fields))
        return [part.id for part in reply.parts]

    apply(e.TurnStarted, 1)
    apply(e.CallOpened, "t.1", "pay", {}, "", "tool", None, "")
    apply(e.AskOpened, "t.a1", "confirmation", "Pay?", {}, None, "", "t.1")
    apply(e.CallOpened, "t.2", "look", {}, "", "tool", None, "")
    apply(e.CallStarted, "t.2", 0)
    assert apply(e.CallEnded, "t.2", "interrupted") == ["t.1"]
    assert apply(e.AskSettled, "t.a1", "approved", True) == ["t.1", "t.2"]
