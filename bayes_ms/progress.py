"""One progress bar, for terminals and notebooks. It leaves nothing behind."""

import html
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

QUIET_SECONDS = 2.0
REDRAW_SECONDS = 0.2

type Draw = Callable[[str, int, int | None], None]


class Progress(ExitStack):
    """It appears only once the job has run for `quiet` seconds. `total` is None while unknown."""

    def __init__(
        self, description: str, total: int | None, shown: bool, quiet: float = QUIET_SECONDS
    ) -> None:
        super().__init__()
        self._description, self._total, self._done = description, total, 0
        self._due = time.monotonic() + quiet if shown else float("inf")
        self._draw: Draw | None = None

    def __enter__(self) -> Self:
        self.advance(0)
        return self

    def advance(self, amount: int = 1) -> None:
        self.update(self._description, self._done + amount, self._total)

    def update(self, description: str, done: int, total: int | None) -> None:
        self._description, self._done, self._total = description, done, total
        if time.monotonic() >= self._due:
            if self._draw is None:
                self._draw = self._in_notebook() if _is_notebook() else self._in_terminal()
            self._draw(description, done, total)
            self._due = time.monotonic() + REDRAW_SECONDS

    def _in_notebook(self) -> Draw:
        # rich's own form needs widgets, which not every notebook has.
        from IPython.display import display

        handle: Any = display({"text/plain": ""}, raw=True, display_id=True)
        self.callback(handle.update, {"text/plain": ""}, raw=True)

        def draw(description: str, done: int, total: int | None) -> None:
            bar = f'<progress value="{done}" max="{total}">' if total else "<progress>"
            handle.update({"text/html": f"{bar}</progress> {html.escape(description)}"}, raw=True)

        return draw

    def _in_terminal(self) -> Draw:
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        task = self.enter_context(bar).add_task(self._description, total=self._total)
        return lambda text, done, total: bar.update(
            task, description=text, completed=done, total=total
        )


def _is_notebook() -> bool:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return hasattr(shell, "kernel")
