"""What really happened, kept outside the kernel and compared with what the kernel stored.

Agents, tools and clients report here as they act. The kernel would swallow an error raised inside an
agent, so problems are collected, and the machine raises them after each step.
"""

from collections import Counter, defaultdict

from kernel.core import events as e
from kernel.testing.invariants import LogChecker
from tests.sim.story import Story

DAY = 24 * 3600
STALLS = 3


class Broken(AssertionError):
    """A promise does not hold."""


def _take(messages, mark):
    marks = [message.metadata for message in messages]
    return messages.pop(marks.index(mark)) if mark in marks else None


class Ledger:
    def __init__(self, now, max_attempts, limits):
        self.now, self.max_attempts, self.limits = now, max_attempts, limits
        self.problems, self.story = [], []
        self.checkers = defaultdict(LogChecker)
        self.stories = {}
        self.runs = []  # The agents that have not returned.
        self.asks = []  # Every opening, as (story, ask id).
        self.messages = {}  # The event that stored each message, by session and the sender's mark.
        self.interrupting = set()  # The marks of the messages sent with "interrupt".
        self.answers = defaultdict(list)  # Every value that a client has offered, by ask.
        self.signals = set()  # By session and mark.
        self.allowed = defaultdict(set)  # The tools that need no approval, by session.
        self.started = defaultdict(list)  # The turns that have run and are not rewound, by session.
        self.freed = set()  # The marks of rewound messages.
        self.cursors = {}
        self.busy_until = Counter()  # The last event after which each session had an unfinished turn.
        self.booted_at = {}
        self.deposed = set()  # Nodes that may have lost sessions without knowing it.
        self.owed = defaultdict(list)
        self._next = {}
        self._interrupted, self._undone = defaultdict(list), defaultdict(list)  # Calls, by session.

    def expect(self, holds, promise, problem):
        if not holds:
            self.problems.append(f"{promise}: {problem}")

    def verify(self):
        if self.problems:
            raise Broken(self.problems[0])

    def unfinished(self):
        return [self.stories[id] for checker in self.checkers.values() for id in checker.turns]

    def stored(self, node, session, event):
        checker = self.checkers[session]
        self.story.append(event)
        for violation in checker.feed(event):
            self.problems.append(f"{violation.promise}: {violation.problem}")
        if self.problems or session.startswith("fork"):
            return
        if not isinstance(event, e.TurnEvent):
            return self._follow_session(session, event)
        if checker.turns:
            self.busy_until[session] = event.seq
        if isinstance(event, e.TurnAccepted):
            self.stories[event.turn_id] = Story(session, checker.turns[event.turn_id])
            self.stories[event.turn_id].allowed |= self.allowed[session]
        story = self.stories[event.turn_id]
        story.events.append(event)
        self._follow_messages(story, event)
        self._follow_work(story, event)
        self._follow_waits(story, event)
        match event:
            case e.TurnStarted():
                self._started(node, story, event)
            case e.AttemptEnded():
                self._cut_off(node, story, event)
            case e.TurnEnded():
                self._ended(node, story, event)

    def _follow_session(self, session, event):
        if isinstance(event, e.ToolAllowed):
            (self.allowed[session].add if event.allowed else self.allowed[session].discard)(event.tool)
            for id in self.checkers[session].turns:
                self.stories[id].allowed |= self.allowed[session]
        elif isinstance(event, e.Rewound):
            self.cursors.pop(session, None)
            self.started[session] = [id for id in self.started[session] if id not in event.turns]
            for id in event.turns:
                self.stories[id].rewound = True
                self._undone[session] += [
                    call.opened for call in self.stories[id].view.calls.values() if call.starts
                ]
            for (name, mark), message in list(self.messages.items()):
                became = getattr(message, "message_id", None)
                if name == session and (became if became in self.stories else message.turn_id) in event.turns:
                    self.freed.add(mark)
                    del self.messages[name, mark]

    def _follow_messages(self, story, event):
        session = story.session
        if self.owed[session]:
            owed = self.owed[session].pop(0)
            became = isinstance(event, e.TurnAccepted) and event.input == owed.text
            self.expect(became, "P9", f"the unread message {owed.text!r} did not become a turn")
        elif isinstance(event, e.Steered) and (old := _take(story.read, event.metadata)):
            returned = story.view.attempts > 1 and old.text == event.text
            self.expect(returned, "P9", f"message {event.metadata} was read, and steers again")
            story.unread.append(event)
        elif isinstance(event, e.TurnAccepted | e.Steered):
            first = self.messages.setdefault((session, event.metadata), event)
            self.expect(first is event, "P9", f"message {event.metadata} was stored twice")
            if isinstance(event, e.Steered):
                story.unread.append(event)
            elif (session, event.metadata) in self.interrupting:
                self._next[session] = story
        elif isinstance(event, e.InboxRead):
            story.read += story.unread[: event.count]
            del story.unread[: event.count]
        elif isinstance(event, e.TurnEnded):
            self.owed[session] = list(story.unread)

    def _follow_work(self, story, event):
        match event:
            case e.TextAdded():
                story.text += event.text
            case e.TextRemoved(slice=None):
                story.text = story.text[: len(story.text) - event.text]
            case e.CursorSaved(slice=None):
                self.cursors[story.session] = event.value
            case e.AskOpened():
                self.asks.append((story, event.ask_id))
            case e.AskSettled(outcome="released"):
                pass
            case e.AskSettled() | e.AnswerKept():
                story.progressed, story.stalls = True, 0
                if event.outcome == "expired":
                    due = story.view.asks[event.ask_id].opened.expires_at <= self.now() + 0.002
                    self.expect(due, "P4", f"ask {event.ask_id} expired early")
                else:
                    given = repr(event.value) in map(repr, self.answers[event.ask_id])
                    self.expect(given, "P4", f"ask {event.ask_id} was {event.outcome}, but nobody said so")
            case e.StepRecorded() | e.CallEnded(status="completed" | "failed" | "denied"):
                story.progressed, story.stalls = True, 0
            case e.CallEnded(status="interrupted"):
                self._interrupted[story.session].append((event.seq, story.view.calls[event.call_id].opened))
            case e.TrialEnded():
                story.alone = False

    def _follow_waits(self, story, event):
        match event:
            case e.WaitOpened():
                first = story.deadlines.setdefault(event.wait_id, event.until)
                self.expect(first == event.until, "P11", f"wait {event.wait_id} starts again")
            case e.WaitEnded(outcome="elapsed" | "signalled"):
                due = event.outcome == "signalled" or story.deadlines[event.wait_id] <= self.now() + 0.002
                self.expect(due, "P11", f"wait {event.wait_id} elapsed early")
                story.progressed, story.stalls = True, 0
            case e.Signalled():
                self.expect(
                    (story.session, event.value) not in self.signals, "P9", "a signal is stored twice"
                )
                self.signals.add((story.session, event.value))
                story.signals[event.value] = event
        if isinstance(event, e.AskSettled | e.AnswerKept | e.WaitEnded | e.Signalled | e.Steered):
            story.roused |= getattr(event, "outcome", None) != "released"

    def _spent(self, story, now):
        """Whether a turn that was cut off is to be given up. Waiting never counts against it."""
        if story.waiting or not story.cut_offs:
            return self.max_attempts == 1
        guilty = story.stalls >= STALLS and story.alone
        return story.cut_offs >= self.max_attempts or guilty or now - story.cut_off_at > DAY

    def _started(self, node, story, event):
        if event.wake:
            self.expect(
                story.roused or story.offered, "P11", f"turn {story.id} wakes, though nothing has come"
            )
            self.expect(self.max_attempts > 1, "P11", f"turn {story.id} slept, though it may run only once")
        elif event.attempt > 1:
            spent = self._spent(story, self.booted_at[node])
            self.expect(not spent, "P8", f"turn {story.id} should have been given up")
            tried = event.alone or any(isinstance(each, e.TrialEnded) for each in story.events)
            self.expect(story.stalls < STALLS or tried, "P8", f"turn {story.id} keeps crashing, untried")
        elif (due := story.view.accepted.due) is not None:
            self.expect(due <= self.now() + 0.002, "P11", f"turn {story.id} runs before its time")
        else:
            turns = self.checkers[story.session].turns
            oldest = next(id for id, view in turns.items() if view.accepted.due is None)
            in_order = story.id == oldest or story is self._next.get(story.session)
            self.expect(in_order, "P1", f"turn {story.id} passed turn {oldest} in the queue")
        if event.attempt == 1:
            self.started[story.session].append(story.id)
            sent = story.view.accepted.sent or story.view.accepted.seq
            story.doubts = self._undone.pop(story.session, [])
            story.doubts += [call for seq, call in self._interrupted[story.session] if seq > sent]
        story.node, story.text, story.alone = node, "", event.alone
        story.progressed = story.roused = story.asleep = False

    def _cut_off(self, node, story, event):
        view = story.view
        story.closed_by[view.attempts] = node
        story.cut_off_at, story.waiting = event.at, event.waiting
        story.cut_offs += not event.waiting
        story.alone = story.alone and event.cause == "crash"  # A clean stop proves nothing against it.
        self.expect(
            view.open_asks or view.open_waits or not event.waiting, "P8", f"{story.id} was not waiting"
        )
        disturbed = story.asleep and not (story.roused or story.offered)
        self.expect(not disturbed, "P11", f"a restart cut off turn {story.id}, which was dormant")
        if event.cause == "crash":
            gone = story.node.state in ("stopping", "down") or story.node in self.deposed or story.asleep
            self.expect(gone or story.roused, "P5", f"repair touched turn {story.id}, which is live")
            story.stalls += not (story.progressed or story.waiting)
        else:
            self.expect(node.state == "stopping", "P5", f"turn {story.id} was suspended by a running kernel")

    def _ended(self, node, story, event):
        attempts, run = story.view.attempts, story.runs.get(story.view.attempts)
        story.closed_by.setdefault(attempts, node)
        if event.status == "cancelled":
            passed = self._next.get(story.session)
            interrupted = passed is not None and passed.view.accepted.seq > story.view.accepted.seq
            self.expect(story.may_cancel or interrupted, "P2", f"nobody cancelled turn {story.id}")
        elif event.status == "interrupted":
            spent = self._spent(story, self.now())
            self.expect(spent, "P8", f"turn {story.id} was given up too soon: {event.error}")
        else:
            true = run is not None and run.ending == event.status
            self.expect(true, "P2", f"turn {story.id} is not {event.status} ({event.error})")
            if run is not None and run.heard is not None:
                read = sorted(message.text for message in story.read)
                self.expect(read == sorted(run.heard), "P9", f"the last attempt read {run.heard}, not {read}")
            if run is not None and run.said is not None:
                self.expect(story.text == run.said, "P9", f"the log has {story.text!r}, not {run.said!r}")
