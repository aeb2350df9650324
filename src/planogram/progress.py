"""Notes and progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(message: str) -> None:
    """Tell the user something that they did not ask for but should know."""
    _console.print(message)


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Show a bar on a terminal, and yield the function that moves it one step."""
    if not _console.is_terminal:
        yield lambda: None
        return
    with Progress(console=_console, transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda: bar.advance(task)
