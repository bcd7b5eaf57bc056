"""turn-kernel: AI-agent sessions whose turns survive Stop, a crash and a deploy."""

from importlib import import_module
from typing import TYPE_CHECKING

from .aio import on_asyncio, on_trio
from .core.errors import (
    AskDeclined,
    AskExpired,
    BrokenInvariant,
    DirectoryNotAllowed,
    InvalidAnswer,
    InvalidCursor,
    InvalidInput,
    KernelClosed,
    KernelError,
    KeyConflict,
    LimitExceeded,
    MissingExtra,
    NoRunningTurn,
    NotAuthorized,
    OutcomeUnknown,
    ProcessFailed,
    SessionBusy,
    SessionExists,
    StaleAsk,
    StoreError,
    ToolDenied,
    ToolFailed,
    TurnClosed,
    UnknownAgent,
    UnknownCall,
    UnknownSession,
    UnknownTurn,
    WaitExpired,
)
from .core.events import (
    AnswerKept,
    AskOpened,
    AskSettled,
    AttemptEnded,
    CallEnded,
    CallOpened,
    CallProgressed,
    CallStarted,
    CursorSaved,
    DirectoryChanged,
    Event,
    InboxRead,
    MetadataReplaced,
    Noticed,
    ReasoningAdded,
    RetryEnded,
    RetryStarted,
    Rewound,
    SessionUpdated,
    Signalled,
    SliceTextAdded,
    Steered,
    StepFailed,
    StepRecorded,
    TextAdded,
    TextRemoved,
    ToolAllowed,
    TrialEnded,
    TurnAccepted,
    TurnEnded,
    TurnStarted,
    UnknownReported,
    UsageReported,
    WaitEnded,
    WaitOpened,
)
from .core.limits import Limits
from .core.records import Ask, CallRecord, File, Image, Notice, SessionInfo, Snapshot, TurnRecord, Usage
from .net.errors import CannotListen, InternalError, Unreachable
from .processes.run import ProcessResult
from .runtime.interface import Kernel, Session
from .runtime.kernel import open_kernel
from .runtime.turns.calls import Call
from .runtime.turns.tools import Tool, tool
from .runtime.turns.turn import Turn, current_call

__all__ = [
    "AcpAgent",
    "AnswerKept",
    "Ask",
    "AskDeclined",
    "AskExpired",
    "AskOpened",
    "AskSettled",
    "Assistant",
    "AttemptEnded",
    "BrokenInvariant",
    "Call",
    "CallEnded",
    "CallOpened",
    "CallProgressed",
    "CallRecord",
    "CallStarted",
    "CannotListen",
    "CursorSaved",
    "DirectoryChanged",
    "DirectoryNotAllowed",
    "Event",
    "File",
    "Image",
    "InboxRead",
    "InternalError",
    "InvalidAnswer",
    "InvalidCursor",
    "InvalidInput",
    "Kernel",
    "KernelClosed",
    "KernelError",
    "KeyConflict",
    "LimitExceeded",
    "Limits",
    "McpServer",
    "MetadataReplaced",
    "MissingExtra",
    "NoRunningTurn",
    "NotAuthorized",
    "Notice",
    "Noticed",
    "OutcomeUnknown",
    "Principal",
    "ProcessFailed",
    "ProcessResult",
    "ReasoningAdded",
    "Request",
    "RetryEnded",
    "RetryStarted",
    "Rewound",
    "Session",
    "SessionBusy",
    "SessionExists",
    "SessionInfo",
    "SessionUpdated",
    "Signalled",
    "SliceTextAdded",
    "Snapshot",
    "StaleAsk",
    "Steered",
    "StepFailed",
    "StepRecorded",
    "StoreError",
    "TextAdded",
    "TextRemoved",
    "Tool",
    "ToolAllowed",
    "ToolDenied",
    "ToolFailed",
    "TrialEnded",
    "Turn",
    "TurnAccepted",
    "TurnClosed",
    "TurnEnded",
    "TurnRecord",
    "TurnStarted",
    "UnknownAgent",
    "UnknownCall",
    "UnknownReported",
    "UnknownSession",
    "UnknownTurn",
    "Unreachable",
    "Usage",
    "UsageReported",
    "WaitEnded",
    "WaitExpired",
    "WaitOpened",
    "asgi",
    "connect",
    "current_call",
    "on_asyncio",
    "on_trio",
    "open_kernel",
    "serve",
    "tool",
]

# Loaded on first use, so that a program pays only for the parts that it needs.
if TYPE_CHECKING:
    from . import adapters as adapters
    from . import models as models
    from . import smooth as smooth
    from . import testing as testing
    from .agents.acp import AcpAgent
    from .agents.assistant import Assistant
    from .agents.mcp import McpServer
    from .net.client import connect
    from .net.http.messages import Request
    from .net.server.principals import Principal
    from .serving import asgi, serve
else:
    _LAZY = {
        "AcpAgent": ".agents.acp",
        "Assistant": ".agents.assistant",
        "McpServer": ".agents.mcp",
        "Principal": ".net.server.principals",
        "Request": ".net.http.messages",
        "asgi": ".serving",
        "connect": ".net.client",
        "serve": ".serving",
    }

    def __getattr__(name: str) -> object:
        if name in _LAZY:
            return getattr(import_module(_LAZY[name], __name__), name)
        if name in ("adapters", "models", "smooth", "testing"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
