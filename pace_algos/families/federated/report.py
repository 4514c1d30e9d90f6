"""A federated run's quality against rounds, uploads and bytes."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pace_algos.evaluation.report import Report, Table
from pace_algos.federated.method import Method

_MOST_ROWS = 12
_MOST_PROBLEMS = 10


def plot_costs(panels: Sequence[Axes], curve: Mapping[str, Any], **style: Any) -> None:
    """Draw `curve["quality"]` against its rounds, uploads and uplink bytes, on three panels."""
    megabytes = [count / 1e6 for count in curve["uplink_bytes"]]
    costs = {"Rounds": curve["round"], "Uploads": curve["uploads"], "Uplink, MB": megabytes}
    for axes, (label, cost) in zip(panels, costs.items(), strict=True):
        axes.plot(cost, curve["quality"], **style)
        axes.set_xlabel(label)
        axes.grid(visible=True, alpha=0.3)
    panels[0].xaxis.set_major_locator(MaxNLocator(6, integer=True))


def run_report(history: list[dict[str, Any]], job: str, quality: str, method: Method) -> Report:
    scored = [row for row in history if row["quality"] is not None]
    stride = len(scored) // _MOST_ROWS + 1
    shown = scored[(len(scored) - 1) % stride :: stride]
    rows = [
        [
            str(row["round"]),
            f"{row['quality']:.4f}",
            f"{row['uploads']:,}",
            *(f"{row[direction] / 1e6:.2f}" for direction in ("uplink_bytes", "downlink_bytes")),
            f"{row['seconds']:.0f}",
        ]
        for row in shown
    ]
    title = f"{job}: {method}"
    tables = [Table(title, ["Round", quality, "Uploads", "Uplink, MB", "Downlink, MB", "Seconds"], rows)]
    if problems := [[str(row["round"]), problem] for row in history for problem in row["problems"]]:
        heading = f"{len(problems)} answers were missing or refused; rounds.csv lists all"
        tables.append(Table(heading, ["Round", "Problem"], problems[:_MOST_PROBLEMS]))
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    plot_costs(panels, {key: [row[key] for row in scored] for key in history[0]}, marker="o", markersize=3)
    panels[0].set_ylabel(quality)
    figure.suptitle(title)
    return Report(tables, {"job": job, "method": method, "quality": quality, "rounds": history}, {"rounds": figure})
