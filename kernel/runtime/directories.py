"""Where turns may work."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..core.errors import DirectoryNotAllowed, InvalidInput

StrPath = str | os.PathLike[str]


class Directories:
    def __init__(self, roots: Iterable[StrPath] | StrPath | None) -> None:
        if roots is None or isinstance(roots, str | os.PathLike):
            roots = [Path.cwd() if roots is None else roots]
        self._roots = [Path(root).expanduser().resolve() for root in roots]
        if not self._roots:
            raise InvalidInput("roots must name at least one directory")
        for root in self._roots:
            if not root.is_dir() or not str(root).isprintable():
                raise InvalidInput(f"the root {str(root)!r} is not a directory with a printable name")
        self.roots = tuple(map(str, self._roots))
        self.default = self.roots[0]
        self.store_files: Sequence[Path] = ()

    def holds_store(self, directory: Path) -> bool:
        """Its token lies beside it, so this answers for both."""
        real = directory.resolve()
        return any(
            place.is_relative_to(real)
            for file in self.store_files
            for place in (file.parent.resolve(), file.resolve())
        )

    def for_turn(self, path: str, principal: str | None) -> Path:
        real = self.allow(path)
        if principal is not None and self.holds_store(real):
            raise DirectoryNotAllowed(
                "this turn's directory holds everyone's sessions, so a principal's turn cannot "
                "have it; set roots= (--root for serve) to a directory that does not hold the store"
            )
        return real

    def allow(self, path: str) -> Path:
        """The real directory that `path` names. A relative path starts from the first root."""
        try:
            real = Path(self.default, os.path.expanduser(path)).resolve()
            # Roots first, so that the refusal does not say what exists outside them.
            if not any(real.is_relative_to(root) for root in self._roots):
                raise DirectoryNotAllowed(f"{path!r} is outside the allowed directories")
            if real.is_dir() and str(real).isprintable():
                return real
        except (OSError, RuntimeError, ValueError):
            pass
        raise DirectoryNotAllowed(f"{path!r} is not a usable directory")
