"""Streaming text to a client that cannot be told to take any back."""


class Retelling:
    """A retry or a restart often says the same again, and that much is not sent twice.

    If it says something else, it starts over in a new paragraph.
    """

    __slots__ = ("_repeated", "_withdrawn")

    def __init__(self) -> None:
        # What the client still shows of the text taken back, and the pieces that have since said it again.
        self._withdrawn = ""
        self._repeated: list[str] = []

    def take_back(self, text: str) -> None:
        repeated = "".join(self._repeated)
        self._repeated = [repeated[: max(0, len(repeated) - len(text))]]
        self._withdrawn = text + self._withdrawn

    def add(self, text: str) -> str:
        """What to send for this piece, which may be nothing."""
        if not (withdrawn := self._withdrawn):
            return text
        self._repeated.append(text)
        if withdrawn.startswith(text) and len(text) < len(withdrawn):
            self._withdrawn = withdrawn[len(text) :]
            return ""
        again, self._withdrawn, self._repeated = "".join(self._repeated), "", []
        return text[len(withdrawn) :] if text.startswith(withdrawn) else "\n\n" + again
