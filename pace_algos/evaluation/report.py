"""What a job hands to the command line: tables for people, data for programs, and plots."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pace_algos.common.files import atomic_path, write_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Table:
    """Cells that are already formatted as text."""

    title: str
    columns: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


@dataclass
class Report:
    """The outcome of an evaluation or a reproduction. `figures` maps a file's stem to its plot."""

    tables: list[Table]
    data: dict[str, Any]
    figures: dict[str, "Figure"] = field(default_factory=dict)

    def save(self, folder: str | Path, overwrite: bool = False) -> list[Path]:
        """Write `results.json` and the plots, and return their paths."""
        folder = Path(folder)
        written = [folder / "results.json"]
        if written[0].exists() and not overwrite:
            raise FileExistsError(f"{folder} already holds results. Pass overwrite=True to replace them.")
        write_json(written[0], self.data)
        for stem, figure in self.figures.items():
            written.append(folder / f"{stem}.png")
            with atomic_path(written[-1]) as partial:
                figure.savefig(partial, dpi=110)
        return written
