"""What is known of one turn, and its events in few words for the report of a failure."""

from collections import Counter, defaultdict

from attrs import fields

_NOISE = ("seq", "turn_id", "at", "directory", "schema", "args_schema", "details")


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
        self.signals, self.deadlines = {}, {}
        self.allowed = set()  # The tools that have needed no approval at some time in its life.
        self.doubts = []  # The calls of earlier turns that its sender could not know of.
        self.text = ""
        self.may_cancel = self.rewound = False
        self.asleep = False  # Whether it has been seen out of memory since its last start.
        self.roused = False  # Whether anything has come for it since then.
        self.offered = False  # Whether it has had an answer that only its agent can judge.
        self.progressed = self.waiting = self.alone = False
        self.stalls = self.cut_offs = self.cut_off_at = 0

    def asks(self, **fields):
        return [
            ask
            for ask in self.view.asks.values()
            if all(getattr(ask.opened, name) == value for name, value in fields.items())
        ]


def brief(event):
    values = ((field.name, getattr(event, field.name), field.default) for field in fields(type(event)))
    shown = (
        f"{name}={value!r:.70}" for name, value, usual in values if name not in _NOISE and value != usual
    )
    words = " ".join(word for word in shown if not word.endswith(("=''", "=[]")))
    turn = getattr(event, "turn_id", "")
    return f"{event.seq:>10} {turn[:4]} {type(event).__name__} {words.replace(f'{turn}.', '')}"
