"""What the graph's nodes need to know of the turn that runs them. One graph serves all turns."""

from contextvars import ContextVar

from ...core.values import Json
from ..recorder import Recorder, ToolUse


class Run:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.answers: dict[str, Json] = {}  # By the id of the interrupt.
        self.resumed: dict[str, ToolUse] = {}  # The calls that paused, and are not to be approved again.


active_run: ContextVar[Run] = ContextVar("active_run")
# Whether this code runs inside a step or a call.
inside_record: ContextVar[bool] = ContextVar("inside_record", default=False)
