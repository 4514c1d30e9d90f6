"""Printing reports."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable

from pace_algos.common.files import to_json
from pace_algos.evaluation.report import Report


def show(report: Report, as_json: bool, folder: Path | None = None, overwrite: bool = True) -> None:
    """Print a report, and then save it in `folder` if there is one, so that a refusal to write loses nothing."""
    # Markup is off because names and paths are the user's text; piped output is never wrapped.
    console = Console(markup=False, highlight=False, emoji=False, stderr=as_json)
    if not console.is_terminal:
        console.width = 200
    if as_json:
        print(to_json(report.all_data()))
    for table in [] if as_json else report.tables:
        columns = [Column(name, overflow="fold") for name in table.columns]
        shown = RichTable(*columns, box=box.SIMPLE_HEAD)
        for row in table.rows:
            shown.add_row(*row)
        console.print(table.title, style="bold")
        console.print(shown)
    for note in report.notes:
        console.print(note, soft_wrap=True)
    for path in [] if folder is None else report.save(folder, overwrite):
        console.print(f"Wrote {path}", soft_wrap=True)
