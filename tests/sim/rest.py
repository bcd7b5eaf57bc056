"""With a kernel up, no commit stalled and every task waiting, the log must match the world."""

from collections import Counter


def check(ledger):
    expect = ledger.expect
    for session, checker in ledger.checkers.items():
        expect(not ledger.owed[session], "P9", f"session {session} lost an unread message")
        if checker.running:
            _check_running(ledger, ledger.stories[checker.running])
        elif due := [
            id for id, view in checker.turns.items() if (view.accepted.due or 0) < ledger.now() - 0.002
        ]:
            scheduled = checker.turns[due[0]].accepted.due is not None
            crowded = any(_crowded(ledger, ledger.stories[id]) for id in checker.turns)
            expect(crowded, "P11" if scheduled else "P3", f"session {session}'s queue is held up")
    for run in ledger.runs:
        if not run.live:
            expect(not run.waiting, "P4", f"turn {run.story.id} was never woken from {run.waiting}")
            expect(run.lingering or run.deaf, "P3", f"turn {run.story.id} is over, and its agent goes on")
    _check_caps(ledger)


def _check_running(ledger, story):
    view, run, expect = story.view, story.runs.get(story.view.attempts), ledger.expect
    if view.live or not _crowded(ledger, story):
        _check_deadlines(ledger, story)
    if run in ledger.runs and run.live:
        if run.attempt == 1 and not _crowded(ledger, story):  # A replay may pause, for the order or a cancel.
            _check_waiting(ledger, story, run)
    elif not view.live:
        on_trial = story.cut_offs >= 2  # Suspects run one at a time.
        expect(
            on_trial or _crowded(ledger, story), "P8", f"turn {story.id} was cut off, and does not restart"
        )
    elif not _crowded(ledger, story):
        woken = (view.open_asks or view.open_waits) and not (story.asleep and story.roused)
        expect(woken, "P11", f"turn {story.id} has no agent at work, though something has come for it")
        effects = [id for id in view.open_calls if view.calls[id].status == "running"]
        unsafe = [id for id in effects if view.calls[id].opened.name not in ("nesting", "helper")]
        expect(not unsafe, "P11", f"turn {story.id} is dormant with {unsafe} running")
        story.asleep, story.roused = True, False


def _check_deadlines(ledger, story):
    view = story.view
    deadlines = {id: view.asks[id].opened.expires_at for id in view.open_asks}
    for id, deadline in (deadlines | {id: wait.until for id, wait in view.open_waits.items()}).items():
        late = deadline is not None and deadline + 0.003 < ledger.now()
        ledger.expect(not late or _crowded(ledger, story), "P11", f"{id} is past its deadline")


def _check_waiting(ledger, story, run):
    view, expect = story.view, ledger.expect
    asks = [view.asks[id].opened for id in view.open_asks]
    stranded = len(run.waiting - {ask.prompt for ask in asks}) != len(view.open_waits)
    expect(not stranded, "P4", f"the agent waits on {run.waiting}, which is not what is open")
    for ask in asks:
        expect(ask.call_id or ask.prompt in run.waiting, "P4", f"nobody waits on ask {ask.ask_id}")
    for id in view.open_calls:
        call = view.calls[id]
        if call.opened.kind == "tool" and not view.accepted.input.startswith("assistant"):
            real = id in run.tools if call.status == "running" else call.gate in view.open_asks
            expect(real, "P5", f"call {id} is shown as {call.status}, and is not")


def _only_waits(run):
    """True only where that is certain."""
    view = run.story.view
    asks = [view.asks[id].opened for id in view.open_asks]
    places = {view.calls[ask.call_id].opened.args["place"] if ask.purpose else ask.prompt for ask in asks}
    places |= {wait.name for wait in view.open_waits.values()}
    return view.accepted.input.startswith("series") and places & (run.waiting | run.calling)


def _crowded(ledger, story):
    """Whether other turns may hold all the places that this one could have."""
    others = [
        run.story for run in ledger.runs if run.live and run.story is not story and not _only_waits(run)
    ]
    principal = story.view.accepted.principal
    own = sum(principal is not None and other.view.accepted.principal == principal for other in others)
    return len(others) >= ledger.limits.running_turns or own >= ledger.limits.running_turns_per_principal


def _check_caps(ledger):
    busy = [run for run in ledger.runs if run.live and run.at_work]
    for count in Counter(run.node for run in busy).values():
        ledger.expect(count <= ledger.limits.running_turns, "P10", f"{count} turns are at work at once")
    for (_, who), count in Counter((run.node, run.story.view.accepted.principal) for run in busy).items():
        within = who is None or count <= ledger.limits.running_turns_per_principal
        ledger.expect(within, "P10", f"{count} turns of {who} are at work at once")
