"""Every adjustable limit, in one value."""

from attrs import fields, frozen

from .errors import InvalidInput

KIB = 1024
MIB = 1024 * KIB
_NEVER_ZERO = (
    "open_requests",
    "requests_per_second",
    "running_turns",
    "running_turns_per_principal",
    "threads",
)


@frozen(kw_only=True)
class Limits:
    # What one value may weigh, as UTF-8 or JSON.
    input_bytes: int = MIB
    image_bytes: int = 10 * MIB
    argument_bytes: int = MIB
    note_bytes: int = 64 * KIB
    result_bytes: int = 32 * MIB

    # What one session or turn may hold.
    queued_turns: int = 1000
    scheduled_turns: int = 1000
    kept_signals: int = 1000
    steering_bytes: int = 64 * MIB
    turn_characters: int = 16_000_000
    turn_parts: int = 100_000
    turn_threads: int = 64
    page_items: int = 1000
    page_bytes: int = 4 * MIB
    subscriber_bytes: int = MIB

    # What a kernel does at once.
    running_turns: int = 10_000
    running_turns_per_principal: int = 1000
    threads: int = 256
    dormant_seconds: float = 60

    # Restarts and shutdown.
    stalled_attempts: int = 3
    restart_seconds: float = 24 * 3600
    drain_seconds: float = 2

    # Child processes and services.
    output_bytes: int = MIB
    idle_services: int = 32
    idle_seconds: float = 600

    # What a server allows in all, and then to each connection.
    connections: int = 10_000
    message_bytes: int = 24 * MIB
    outbox_bytes: int = 256 * KIB
    subscriptions: int = 1000
    open_requests: int = 256
    requests_per_second: float = 5000
    handshake_seconds: float = 10
    silence_seconds: float = 60

    def __attrs_post_init__(self) -> None:
        for limit in fields(Limits):
            value = getattr(self, limit.name)
            if not isinstance(value, int | float) or not 0 <= value < float("inf"):
                raise InvalidInput(f"limit {limit.name} must be a finite number, 0 or more, not {value!r}")
            if not value and limit.name in _NEVER_ZERO:
                raise InvalidInput(f"limit {limit.name} must be more than 0")
