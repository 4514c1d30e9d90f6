"""The tables and plots of `pace reproduce offload`."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pace_algos.evaluation.intervals import Estimate
from pace_algos.evaluation.report import Report, Table
from pace_algos.evaluation.returns import MODES
from pace_algos.experiments.offload.budget import QUICK, Budget
from pace_algos.experiments.offload.runs import POOLED, tasks
from pace_algos.families.offload import tables
from pace_algos.families.offload.episodes import CONSTRAINED_ID, Episodes
from pace_algos.families.offload.scores import OffloadResult
from pace_algos.families.offload.tables import Results
from pace_algos.runs.workers import Workers
from pace_envs.extras import require

SHIPPED, MULTI = "Shipped policy", "Multi-policy Discrete-SAC"
_PLOTTED = (
    SHIPPED,
    MULTI,
    "Priced greedy",
    "Greedy",
    "MaskablePPO, per target",
    "Pareto Q-learning",
    "Best random mix",
    "Shortest queue",
    "Random",
)

Parts = dict[str, dict[str, Any]]
"""What each task found, by group and name."""


def _episodes(kept: dict[str, Any]) -> Episodes:
    latency = np.array(kept["latency"])
    weights = np.broadcast_to(np.array(kept["method"]["weights"])[:, None], latency.shape)
    return Episodes(weights, latency, np.array(kept["energy"]))


def _against(kept: dict[str, Any], reference: dict[str, Any], count: int | None = None) -> OffloadResult:
    """With `reference` in Greedy's place, on the episodes that both played, or on the first `count`."""
    count = count or kept["method"]["episodes"]
    return OffloadResult(_episodes(kept).first(count), _episodes(reference).first(count), kept["method"]["seed"])


def _one_per_preference(runs: list[dict[str, Any]], greedy: dict[str, Any]) -> dict[str, Any]:
    kept = {key: [row for run in runs for row in run[key]] for key in ("latency", "energy")} | {
        "method": greedy["method"]
    }
    result, rows = _against(kept, greedy), [run["scores"]["by_weight"][0] for run in runs]
    scores = {"cost_ratio": vars(result.cost_ratio), "hypervolume": vars(result.hypervolume), "by_weight": rows}
    return {**kept, "scores": scores, "cpu_seconds": sum(run["cpu_seconds"] for run in runs)}


def _method_table(title: str, results: Results, shipped: OffloadResult) -> Table:
    rows = [
        [name, f"{result.cost_ratio:.3f}", f"{result.cost_ratio_minus(shipped):.3f}", f"{result.hypervolume:.2f}"]
        for name, result in results.items()
    ]
    return Table(title, ["Method", "Cost ratio", "Above the shipped policy (paired)", "Hypervolume"], rows)


def _against_multi_policy(seconds: dict[str, float], results: Results) -> Table:
    multi = results[MULTI]
    rows = []
    for name in seconds:
        gap = Estimate.of(
            100 * (results[name].hypervolume_samples - multi.hypervolume_samples) / multi.hypervolume.mean
        )
        rows.append([name, f"{seconds[name]:.0f}", f"{seconds[name] / seconds[MULTI]:.2f}", f"{gap:.2f}"])
    columns = ["Method", "Training CPU-seconds", "Share of multi-policy's", "Hypervolume above multi-policy's, %"]
    return Table("One network against one per preference", columns, rows)


def _transfer_table(cases: dict[str, Any]) -> Table:
    rows = []
    for name, kept in cases.items():
        ratio, weight = max((row["cost_ratio"]["mean"], row["weight"]) for row in kept["scores"]["by_weight"])
        mean = Estimate(**kept["scores"]["cost_ratio"])
        rows.append([name, f"{mean:.4f}", f"{ratio:.3f} at w = {weight:g}", str(kept["method"]["episodes"])])
    return Table(
        "The shipped policy on other sites and workloads", ["Case", "Cost ratio", "Worst weight", "Episodes"], rows
    )


def _generalisation_table(parts: Parts) -> Table:
    rows = []
    for name, own in parts["specialist"].items():
        defaults = (_against(run["elsewhere"][name], own).cost_ratio for run in parts["default"].values())
        by_seed = ", ".join(f"{100 * (ratio.mean - 1):+.2f}" for ratio in defaults)
        shipped = _against(parts["shipped for"][name], own).cost_ratio
        error = Estimate(100 * (shipped.mean - 1), shipped.half_width and 100 * shipped.half_width)
        rows.append([name, f"{Estimate(**own['scores']['cost_ratio']):.3f}", by_seed, f"{error:.2f}"])
    columns = [
        "Context",
        "Cost ratio of a policy trained on it",
        "Default runs' cost above that, %",
        "Shipped policy's, %",
    ]
    return Table("Generalisation error", columns, rows)


def _by_weight_table(results: Results) -> Table:
    weights = next(iter(results.values())).weights
    rows = [[name, *(f"{ratio.mean:.3f}" for ratio in one.cost_ratio_by_weight)] for name, one in results.items()]
    return Table("Cost ratio by the weight on latency", ["Method", *(f"{weight:g}" for weight in weights)], rows)


def _constrained_table(policies: dict[str, Any], priced: dict[str, Any], greedy: OffloadResult) -> Table:
    limit, tasks = 90, 100
    rows = [
        [
            name,
            mode,
            f"{Estimate(**found[mode]['latency']):.3f}",
            f"{Estimate(**found[mode]['cost']):.1f}",
            f"{found['cpu_seconds']:.0f}" if "cpu_seconds" in found else "",
        ]
        for name, found in policies.items()
        for mode in MODES
    ]
    rows.append(["Priced greedy", "", f"{Estimate(**priced['latency']):.3f}", f"{Estimate(**priced['cost']):.1f}", ""])
    latency, energy = greedy.points.T
    shares = (limit / tasks - energy[:, None]) / np.where(energy > energy[:, None], energy - energy[:, None], np.nan)
    mixed = (latency[:, None] + shares * (latency - latency[:, None]))[(shares >= 0) & (shares <= 1)]
    rows.append(["Best mix of two Greedy weights", "", f"{mixed.min():.3f}", f"{limit:.1f}", ""])
    columns = ["Policy", "Actions", "Mean latency, T0", "Episode cost", "Training CPU-seconds"]
    return Table(f"{CONSTRAINED_ID}, limit {limit}", columns, rows)


def _by_preference_figure(scores: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    panels = figure.subplots(1, 3)
    for name, own in scores.items():
        for axes, key in zip(panels, ("latency", "energy", "cost_ratio"), strict=True):
            points = [(row["weight"], row[key]["mean"], row[key]["half_width"] or 0) for row in own["by_weight"]]
            axes.errorbar(*np.transpose(points), marker="o", markersize=3, label=name)
    for axes, label in zip(panels, ("Mean latency, T0", "Mean energy, E0", "Cost ratio to Greedy"), strict=True):
        axes.set(xlabel="Weight on latency", ylabel=label)
        axes.grid(alpha=0.3)
    panels[0].legend()
    return figure


def _curves_figure(curves: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    whole, near = figure.subplots(1, 2)
    for axes in (whole, near):
        for name, points in curves.items():
            steps, ratios = np.transpose(points)
            axes.plot(steps / 1e6, ratios, marker="o", markersize=3, label=name)
        axes.axhline(1, color="black", linestyle="--", linewidth=1)
        axes.set(xlabel="Million training steps", ylabel="Cost ratio at 6 servers, on tuning episodes")
        axes.grid(alpha=0.3)
    whole.set(yscale="log", title="All")
    near.set(ylim=(0.93, 1.1), title="Near Greedy")
    whole.legend()
    return figure


def reproduce(out: Path, *, seed: int, quick: bool, workers: Workers, progress_bar: bool) -> Report:
    """Run what `out` does not hold yet, and report on all of it."""
    require("pymoo", "baselines")
    budget = QUICK if quick else Budget()
    named, parts = tasks(out, budget, seed), defaultdict[str, dict[str, Any]](dict)
    for (group, name), found in zip(named, workers.run(list(named.values()), progress_bar), strict=True):
        parts[group][name] = found
    return _report(parts, budget)


def _report(parts: Parts, budget: Budget) -> Report:
    rules, runs, shipped = parts["rules"]["Rules"], parts["default"], parts["shipped"]["standard"]
    greedy, few = rules["Greedy"], budget.hindsight_episodes
    others = sorted((parts["tuned"] | rules).items(), key=lambda entry: entry[1]["scores"]["cost_ratio"]["mean"])
    online = {
        SHIPPED: shipped,
        **runs,
        **parts["search"],
        MULTI: _one_per_preference(list(parts["preference"].values()), greedy),
        **dict(others),
    }
    ablations = {**parts["ablation"], f"{POOLED}, stochastic actions": parts["ablation"][POOLED]["stochastic"]}
    results = {name: _against(kept, greedy) for name, kept in (online | ablations).items()}
    hindsight = {name: _against(kept, greedy, few) for name, kept in ({SHIPPED: shipped} | parts["hindsight"]).items()}
    setting = f"6 edge servers, {budget.episodes:,} episodes of {shipped['method']['tasks_per_episode']} tasks"

    def only(*names: str) -> Results:
        return {name: results[name] for name in names}

    all_tables = [
        _method_table(f"Online methods: {setting}; 95% intervals", only(*online), results[SHIPPED]),
        _method_table(f"Methods that see future arrivals, on the first {few} episodes", hindsight, hindsight[SHIPPED]),
        _by_weight_table(only(SHIPPED, next(iter(runs)), MULTI, "Priced greedy")),
        _against_multi_policy({name: online[name]["cpu_seconds"] for name in (*runs, MULTI)}, results),
        _method_table("Ablations", only(*runs, *ablations), results[SHIPPED]),
        _transfer_table(parts["shipped on"]),
        _generalisation_table(parts),
        _constrained_table(
            {**parts["constrained"], "Shipped PCPO": parts["shipped"]["constrained"]},
            parts["rules"]["Priced greedy under a budget"]["deterministic"],
            results["Greedy"],
        ),
    ]
    curves = {name: kept["curve"] for name, kept in (online | ablations).items() if "curve" in kept}
    data = {
        "method": shipped["method"],
        "budget": budget,
        "tables": all_tables,
        "results": {name: kept["scores"] for name, kept in (online | ablations).items()},
        "results_in_hindsight": {name: kept["scores"] for name, kept in parts["hindsight"].items()},
        "curves": curves,
        "tuning": {name: kept["tuning"] for name, kept in (online | parts["hindsight"]).items() if "tuning" in kept},
    }
    figures = {
        "pareto": tables.pareto_figure(only(*_PLOTTED), setting),
        "by-preference": _by_preference_figure({name: online[name]["scores"] for name in _PLOTTED[:4]}),
        "learning-curves": _curves_figure(curves),
    }
    return Report(all_tables, data, figures)
