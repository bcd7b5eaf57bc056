"""Streaming text to a client that cannot be told to take any back."""

import re
from bisect import bisect_right
from os.path import commonprefix

_WHOLE_SENTENCES = re.compile(r".*(?:[.!?]\s+|[\n。])", re.DOTALL)


class Retelling:
    """A retry, a wake or a restart often says the same again, and that much is not sent twice.

    If it says something else, it starts over from the sentence in which the two differ.
    """

    __slots__ = ("_breaks", "_repeated", "_withdrawn", "length")

    def __init__(self) -> None:
        self.length = 0  # Of the text that stands.
        # What the client still shows of the text taken back, and what has since been said again before it.
        self._withdrawn = self._repeated = ""
        self._breaks = [0]

    def take_back(self, text: str) -> None:
        self.length -= len(text)
        self._repeated = self._repeated[: max(0, len(self._repeated) - len(text))]
        self._withdrawn = text + self._withdrawn

    def pause(self) -> None:
        """Something else, such as a call, is shown here. That ends a sentence too."""
        self._breaks.append(self.length + len(self._withdrawn))

    def retell(self, text: str) -> tuple[int | None, str]:
        """The length at which what is shown stops being right, if it does, and the text to show next."""
        withdrawn, start = self._withdrawn, self.length - len(self._repeated)
        self.length += len(text)
        if not withdrawn:
            return None, text
        if withdrawn.startswith(text) and len(text) < len(withdrawn):
            self._withdrawn, self._repeated = withdrawn[len(text) :], self._repeated + text
            return None, ""
        again, self._withdrawn, self._repeated = self._repeated + text, "", ""
        if text.startswith(withdrawn):
            return None, text[len(withdrawn) :]
        same = len(again) - len(text) + len(commonprefix([text, withdrawn]))  # noqa: RUF071
        sentences = _WHOLE_SENTENCES.match(again, 0, same)
        del self._breaks[bisect_right(self._breaks, start + same) :]
        kept = max(sentences.end() if sentences else 0, self._breaks[-1] - start)
        return start + kept, again[kept:]

    def add(self, text: str) -> str:
        """What to send for this piece, which may be nothing. Starting over begins a paragraph."""
        cut, rest = self.retell(text)
        return rest if cut is None else "\n\n" + rest
