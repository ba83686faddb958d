"""What the live views share: a table under a title, redrawn in place. Importing this imports rich."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.constrain import Constrain
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from ..events import Event, EventBus


class Board(ABC):
    """``draw`` runs on rich's thread, so it works on copies. Text goes in as ``Text``, never as markup."""

    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(stderr=True, highlight=False)
        self._spinner = Spinner("line" if self._console.options.ascii_only else "dots", style="cyan")
        self._started = time.time()

    @abstractmethod
    def note(self, event: Event) -> None: ...

    @abstractmethod
    def draw(self) -> RenderableType: ...

    @contextmanager
    def following(self, bus: EventBus) -> Iterator[None]:
        live = Live(
            console=self._console,
            get_renderable=self.draw,
            transient=True,
            refresh_per_second=8,
            redirect_stdout=False,
        )
        with live, bus.listen(self.note):
            yield

    def _keep(self, event: Event, style: str) -> None:
        """Print a line that stays, above the table."""
        self._console.print(Text(str(event), style), soft_wrap=True)

    def _framed(self, title: Text, table: Table) -> RenderableType:
        self._spinner.update(text=title)
        # The terminal echoes "^C" after the last row. If that wrapped, one row would never be erased.
        return Constrain(Group(self._spinner, table), self._console.width - 3)
