"""A progress bar for one transfer, on standard error if that is a terminal."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Self

from rml.stdio import printable
from rml_cli.output import console

if TYPE_CHECKING:
    from rich.progress import Progress

LABEL_WIDTH = 24  # leaves room for the figures


class ProgressBar:
    """Appears at the first call, so a transfer that ends at once draws and imports nothing."""

    def __init__(self, label: str | None, total: int) -> None:
        self._label, self._total = label, total
        self._bar: Progress | None = None

    def __call__(self, moved: int) -> None:
        if self._label and sys.stderr.isatty():
            self._bar = self._bar or self._start(self._label)
            self._bar.update(self._bar.task_ids[0], completed=moved, refresh=True)

    def _start(self, label: str) -> Progress:
        from rich import progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.DownloadColumn(binary_units=True),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
        )
        bar.add_task(printable(os.path.basename(label))[:LABEL_WIDTH], total=self._total)
        bar.start()
        return bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._bar is not None:
            if error is None:
                self(self._total)
            self._bar.stop()
