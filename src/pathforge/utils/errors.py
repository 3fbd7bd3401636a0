"""Errors whose message tells the user the cause and the remedy."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

_MOST_SHOWN = 30


class PathForgeError(Exception):
    """Base of every error that the command line prints without a traceback."""


class InputError(PathForgeError):
    """Bad configuration or input, found before any work. Holds one or more problems."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        lines = [f"- {problem}" for problem in self.problems[:_MOST_SHOWN]]
        if (rest := len(self.problems) - _MOST_SHOWN) > 0:
            lines.append(f"and {rest} more; `pathforge check` lists them all.")
        return "\n".join([f"{len(self.problems)} problems:", *lines])


class SlideError(PathForgeError):
    """One slide, or its artifact, cannot be used. The others are unaffected."""


class DiskFullError(PathForgeError, OSError):
    """Nothing more can be stored, so the run stops."""


class Problems:
    """Gathers problems, so that the user hears of all of them at once."""

    def __init__(self) -> None:
        self.found: dict[str, None] = {}

    def add(self, *problems: str) -> None:
        """Note problems, each only once."""
        self.found.update(dict.fromkeys(problems))

    @contextmanager
    def collecting(self, prefix: str = "") -> Iterator[None]:
        """Note what the block raises for the user, and go on after it."""
        try:
            yield
        except PathForgeError as error:
            problems = error.problems if isinstance(error, InputError) else (str(error),)
            self.add(*(prefix + problem for problem in problems))

    def raise_any(self) -> None:
        """Raise one error that holds them all, if there are any."""
        if self.found:
            raise InputError(*self.found)


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return `` Did you mean 'x'?`` for the nearest known name, or nothing if none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def some_of(names: Sequence[str], limit: int = 5) -> str:
    """List the first few names and count the rest."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def cause_of(error: BaseException) -> str:
    """Describe an error on one line, naming its type unless it is written for users."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.strerror}: {error.filename}"
    text = " ".join(str(error).split())
    return text if isinstance(error, PathForgeError) else f"{type(error).__name__}: {text}"
