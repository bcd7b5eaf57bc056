"""What really happened, kept outside the kernel and compared with what the kernel stored.

Agents, tools and clients report here as they act. The kernel would swallow an error raised inside an
agent, so problems are collected, and the machine raises them after each step.
"""

from collections import Counter, defaultdict

from kernel.core import events as e
from kernel.testing.invariants import LogChecker

DAY = 24 * 3600
STALLS = 3


class Broken(AssertionError):
    """A promise does not hold."""


class Story:
    """One turn: the log's view of it, and what the outside world knows."""

    def __init__(self, session, view):
        self.session, self.view = session, view
        self.id = view.accepted.turn_id
        self.events = []
        self.runs = {}  # By attempt.
        self.node = None  # Where its latest attempt started.
        self.closed_by = {}  # The node that ended each attempt.
        self.effects = defaultdict(list)  # The calls that have run, by place in the agent's script.
        self.unapproved = Counter()
        self.memory = {}  # What the agent was given, which a later attempt must be given too.
        self.unread, self.read = [], []
        self.text = ""
        self.progressed = self.waiting = self.may_cancel = False
        self.stalls = self.cut_off_at = 0

    def asks(self, **fields):
        return [
            ask
            for ask in self.view.asks.values()
            if all(getattr(ask.opened, name) == value for name, value in fields.items())
        ]


def _take(messages, mark):
    marks = [message.metadata for message in messages]
    return messages.pop(marks.index(mark)) if mark in marks else None


class Ledger:
    def __init__(self, now, max_attempts):
        self.now, self.max_attempts = now, max_attempts
        self.problems = []
        self.checkers = defaultdict(LogChecker)
        self.stories = {}
        self.runs = []  # The agents that have not returned.
        self.asks = []  # Every opening, as (story, ask id).
        self.messages = {}  # The event that stored each message, by session and the sender's mark.
        self.interrupting = set()  # The marks of the messages sent with "interrupt".
        self.answers = defaultdict(list)  # Every value that a client has offered, by ask.
        self.cursors = {}
        self.busy_until = Counter()  # The last event after which each session had an unfinished turn.
        self.booted_at = {}
        self.deposed = set()  # Nodes that may have lost sessions without knowing it.
        self._owed = defaultdict(list)
        self._next = {}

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
        for violation in checker.feed(event):
            self.problems.append(f"{violation.promise}: {violation.problem}")
        if self.problems or session.startswith("fork") or not isinstance(event, e.TurnEvent):
            return
        if checker.turns:
            self.busy_until[session] = event.seq
        if isinstance(event, e.TurnAccepted):
            self.stories[event.turn_id] = Story(session, checker.turns[event.turn_id])
        story = self.stories[event.turn_id]
        story.events.append(event)
        self._follow_messages(story, event)
        self._follow_work(story, event)
        match event:
            case e.TurnStarted():
                self._started(node, story, event)
            case e.AttemptEnded():
                self._cut_off(node, story, event)
            case e.TurnEnded():
                self._ended(node, story, event)

    def _follow_messages(self, story, event):
        session = story.session
        if self._owed[session]:
            owed = self._owed[session].pop(0)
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
            self._owed[session] = list(story.unread)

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
                story.waiting |= event.resumable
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

    def _spent(self, story, attempts, now):
        return attempts >= self.max_attempts or story.stalls >= STALLS or now - story.cut_off_at > DAY

    def _started(self, node, story, event):
        if event.attempt > 1:
            spent = self._spent(story, event.attempt - 1, self.booted_at[node])
            self.expect(not spent, "P8", f"turn {story.id} should have been given up")
        else:
            oldest = next(iter(self.checkers[story.session].turns))
            in_order = story.id == oldest or story is self._next.get(story.session)
            self.expect(in_order, "P1", f"turn {story.id} passed turn {oldest} in the queue")
        story.node, story.text, story.progressed, story.waiting = node, "", False, False

    def _cut_off(self, node, story, event):
        story.closed_by[story.view.attempts] = node
        story.cut_off_at = event.at
        if event.cause == "crash":
            gone = story.node.state in ("stopping", "down") or story.node in self.deposed
            self.expect(gone, "P5", f"repair touched turn {story.id}, which is live")
            story.stalls += not (story.progressed or story.waiting)
        else:
            self.expect(node.state == "stopping", "P5", f"turn {story.id} was suspended by a running kernel")

    def _ended(self, node, story, event):
        attempts, run = story.view.attempts, story.runs.get(story.view.attempts)
        story.closed_by.setdefault(attempts, node)
        if event.status == "cancelled":
            passed = self._next.get(story.session)
            interrupted = (
                attempts and passed is not None and passed.view.accepted.seq > story.view.accepted.seq
            )
            self.expect(story.may_cancel or interrupted, "P2", f"nobody cancelled turn {story.id}")
        elif event.status == "interrupted":
            spent = self._spent(story, attempts, self.now())
            self.expect(spent, "P8", f"turn {story.id} was given up too soon: {event.error}")
        else:
            true = run is not None and run.ending == event.status
            self.expect(true, "P2", f"turn {story.id} is not {event.status} ({event.error})")
            if run is not None and run.heard is not None:
                read = sorted(message.text for message in story.read)
                self.expect(read == sorted(run.heard), "P9", f"the last attempt read {run.heard}, not {read}")
            if run is not None and run.said is not None:
                self.expect(story.text == run.said, "P9", f"the log has {story.text!r}, not {run.said!r}")

    def check_at_rest(self):
        """With a kernel up, no commit stalled and every task waiting, the log must match the world."""
        for session, checker in self.checkers.items():
            self.expect(checker.running or not checker.turns, "P3", f"session {session}'s queue is held up")
            self.expect(not self._owed[session], "P9", f"session {session} lost an unread message")
            if checker.running:
                story = self.stories[checker.running]
                run = story.runs.get(story.view.attempts)
                working = run in self.runs and run.live
                self.expect(working, "P8", f"turn {story.id} is shown as running, and no agent is at work")
                if working:
                    self._check_live(story, run)
        for run in self.runs:
            if not run.live:
                self.expect(not run.waiting, "P4", f"turn {run.story.id} was never woken from {run.waiting}")
                self.expect(run.lingering, "P3", f"turn {run.story.id} is over, and its agent goes on")

    def _check_live(self, story, run):
        view = story.view
        asks = [view.asks[id].opened for id in view.open_asks]
        self.expect(run.waiting <= {ask.prompt for ask in asks}, "P4", f"{run.waiting} waits on no open ask")
        for ask in asks:
            self.expect(ask.call_id or ask.prompt in run.waiting, "P4", f"nobody waits on ask {ask.ask_id}")
            self.expect(ask.expires_at + 0.002 > self.now(), "P4", f"ask {ask.ask_id} is past its deadline")
        for id in view.open_calls:
            call = view.calls[id]
            if call.opened.kind == "tool":
                real = id in run.tools if call.status == "running" else call.gate in view.open_asks
                self.expect(real, "P5", f"call {id} is shown as {call.status}, and is not")
