"""Printing reports."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable

from pace_algos.common.files import to_json
from pace_algos.evaluation.report import Report


def show(report: Report, as_json: bool, folder: Path | None = None) -> None:
    """Print a report, after saving it in `folder` if there is one."""
    written = report.save(folder, overwrite=True) if folder is not None else []
    if as_json:
        print(to_json(report.data))
        return
    # Markup is off because names and paths are the user's text; piped output is never wrapped.
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    for table in report.tables:
        columns = [Column(name, overflow="fold") for name in table.columns]
        shown = RichTable(*columns, box=box.SIMPLE_HEAD)
        for row in table.rows:
            shown.add_row(*row)
        console.print(table.title, style="bold")
        console.print(shown)
    for path in written:
        console.print(f"Wrote {path}", soft_wrap=True)
