"""How long to wait before trying again."""

from attrs import frozen


@frozen
class Backoff:
    """A delay that doubles from `first` to `longest` seconds.

    Up to the share `spread` of it is left out at random, so that those who failed together return apart.
    """

    first: float
    longest: float
    spread: float = 0.5

    def delay(self, failures: int, draw: float) -> float:
        """The wait that follows `failures` earlier waits in a row. `draw` is a random number from 0 to 1."""
        return min(self.first * 2.0 ** min(failures, 64), self.longest) * (1 - self.spread * draw)
