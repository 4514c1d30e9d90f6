"""The tables and plots of `pace reproduce offload`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pace_algos.evaluation.intervals import Estimate
from pace_algos.evaluation.offload import OffloadResult
from pace_algos.evaluation.offload_episodes import CONSTRAINED_ID
from pace_algos.evaluation.report import Report, Table
from pace_algos.evaluation.returns import MODES, evaluate_cost
from pace_algos.experiments.offload.runs import POOLED, QUICK, SPECIALISED, Benchmark, Budget
from pace_algos.families import offload_tables as tables
from pace_algos.families.offload_tables import Results
from pace_algos.jobs.training import Run
from pace_algos.runs.policy_files import load_pretrained
from pace_algos.runs.workers import Workers

SHIPPED, MULTI = "Shipped policy", "Multi-policy Discrete-SAC"

# Each case is its settings and its number of episodes.
_OTHER_CASES: dict[str, tuple[dict[str, Any], int]] = {
    **{f"{count} servers": ({"num_edges": count}, 1000) for count in (2, 6, 9, 10)},
    **{
        f"{count} servers, 1,000 tasks": ({"num_edges": count, "max_edges": count, "num_tasks": 1000}, 30)
        for count in (20, 50)
    },
    **{f"Load {load}": ({"num_edges": 6, "load": load}, 500) for load in (0.3, 0.5, 0.8, 1.1, 1.6)},
    "Bursts (burstiness 4)": ({"num_edges": 6, "burstiness": 4}, 500),
    **{f"10,000 tasks, load {load}": ({"num_edges": 6, "num_tasks": 10_000, "load": load}, 5) for load in (1.0, 1.1)},
    "FIFO": ({"num_edges": 6, "discipline": "fifo"}, 500),
}
_OFF_GRID_WEIGHTS = (0.01, 0.025, 0.075, 0.15, 0.35, 0.65, 0.95)


def _cpu_seconds(run: Run) -> float:
    return float(run.progress()["cpu_seconds"].iloc[-1])


def _on_first(result: OffloadResult, count: int) -> OffloadResult:
    return OffloadResult(result.episodes.first(count), result.greedy.first(count), result.seed)


def _method_table(title: str, results: Results, shipped: OffloadResult) -> Table:
    rows = [
        [name, f"{result.cost_ratio:.3f}", f"{result.cost_ratio_minus(shipped):.3f}", f"{result.hypervolume:.2f}"]
        for name, result in results.items()
    ]
    return Table(title, ["Method", "Cost ratio", "Above the shipped policy (paired)", "Hypervolume"], rows)


def _against_multi_policy(benchmark: Benchmark, runs: dict[str, Run], results: Results) -> Table:
    multi = results[MULTI]
    seconds = {name: _cpu_seconds(run) for name, run in runs.items()}
    seconds[MULTI] = sum(map(_cpu_seconds, benchmark.runs("preference").values()))
    rows = []
    for name in seconds:
        gap = Estimate.of(
            100 * (results[name].hypervolume_samples - multi.hypervolume_samples) / multi.hypervolume.mean
        )
        rows.append([name, f"{seconds[name]:.0f}", f"{seconds[name] / seconds[MULTI]:.2f}", f"{gap:.2f}"])
    columns = ["Method", "Training CPU-seconds", "Share of multi-policy's", "Hypervolume above multi-policy's, %"]
    return Table("One network against one per preference", columns, rows)


def _transfer_table(benchmark: Benchmark) -> Table:
    results = {}
    for name, (settings, episodes) in _OTHER_CASES.items():
        tasks = max(int(settings.get("num_tasks", 100) * benchmark.budget.task_scale), 5)
        results[name] = benchmark.shipped(name, {**settings, "num_tasks": tasks}, episodes)
    results["Weights off the grid"] = benchmark.shipped("off the grid", weights=_OFF_GRID_WEIGHTS)
    rows = []
    for name, result in results.items():
        ratio, weight = max(zip((one.mean for one in result.cost_ratio_by_weight), result.weights, strict=True))
        rows.append(
            [name, f"{result.cost_ratio:.4f}", f"{ratio:.3f} at w = {weight:g}", str(result.method()["episodes"])]
        )
    return Table(
        "The shipped policy on other sites and workloads", ["Case", "Cost ratio", "Worst weight", "Episodes"], rows
    )


def _generalisation_table(benchmark: Benchmark, default_runs: dict[str, Run]) -> Table:
    rows = []
    for name, settings in SPECIALISED.items():
        own = benchmark.result(f"specialist, {name}", benchmark.runs("specialist")[name].policy, settings)
        others = [benchmark.result(f"{run}, {name}", default_runs[run].policy, settings) for run in default_runs]
        # With the specialist in Greedy's place, the cost ratio is the cost over the specialist's.
        *defaults, shipped = (
            OffloadResult(other.episodes, own.episodes, own.seed).cost_ratio
            for other in (*others, benchmark.shipped(f"for {name}", settings))
        )
        by_seed = ", ".join(f"{100 * (ratio.mean - 1):+.2f}" for ratio in defaults)
        error = Estimate(100 * (shipped.mean - 1), shipped.half_width and 100 * shipped.half_width)
        rows.append([name, f"{own.cost_ratio:.3f}", by_seed, f"{error:.2f}"])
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


def _constrained_table(benchmark: Benchmark, greedy: OffloadResult) -> Table:
    limit, tasks = 90, 100
    runs = benchmark.runs("constrained")
    policies = {name: run.policy() for name, run in runs.items()} | {"Shipped PCPO": load_pretrained(CONSTRAINED_ID)}

    def measure(policy: Any, deterministic: bool) -> list[str]:
        options = {"episodes": 3 * benchmark.budget.episodes, "seed": benchmark.seed, "deterministic": deterministic}
        result = evaluate_cost(policy, CONSTRAINED_ID, **options)  # type: ignore[arg-type]
        return [f"{Estimate.of(-result.returns / tasks):.3f}", f"{result.mean_cost:.1f}"]

    rows = [
        [name, mode, *measure(policy, deterministic), f"{_cpu_seconds(runs[name]):.0f}" if name in runs else ""]
        for name, policy in policies.items()
        for mode, deterministic in MODES.items()
    ]
    latency, energy = greedy.points.T
    shares = (limit / tasks - energy[:, None]) / np.where(energy > energy[:, None], energy - energy[:, None], np.nan)
    mixed = (latency[:, None] + shares * (latency - latency[:, None]))[(shares >= 0) & (shares <= 1)]
    rows.append(["Best mix of two Greedy weights", "", f"{mixed.min():.3f}", f"{limit:.1f}", ""])
    columns = ["Policy", "Actions", "Mean latency, T0", "Episode cost", "Training CPU-seconds"]
    return Table(f"{CONSTRAINED_ID}, limit {limit}", columns, rows)


def _by_preference_figure(results: Results) -> Figure:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    panels = figure.subplots(1, 3)
    for name, result in results.items():
        for axes, key in zip(panels, ("latency", "energy", "cost_ratio"), strict=True):
            means, widths = zip(*((row[key].mean, row[key].half_width or 0) for row in result.by_weight), strict=True)
            axes.errorbar(result.weights, means, widths, marker="o", markersize=3, label=name)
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
    benchmark = Benchmark(out, seed, QUICK if quick else Budget())
    workers.run(benchmark.tasks(), progress_bar)
    return report(benchmark)


def report(benchmark: Benchmark) -> Report:
    runs, ablation_runs, shipped = benchmark.runs("default"), benchmark.runs("ablation"), benchmark.shipped()
    ours = {name: benchmark.result(name, run.policy) for name, run in runs.items()}
    ablations = {name: benchmark.result(name, run.policy) for name, run in ablation_runs.items()}
    # A head that cannot tell servers apart spreads its tasks only by chance.
    sampled = f"{POOLED}, stochastic actions"
    ablations[sampled] = benchmark.result(sampled, ablation_runs[POOLED].policy, deterministic=False)
    online = {SHIPPED: shipped, **ours, MULTI: benchmark.multi_policy(), **benchmark.online_baselines()}
    hindsight = benchmark.hindsight_baselines()
    few = benchmark.budget.hindsight_episodes
    shipped_on_few, setting = _on_first(shipped, few), tables.describe(benchmark.evaluator().checked, shipped)
    all_tables = [
        _method_table(f"Online methods: {setting}; 95% intervals", online, shipped),
        _method_table(
            f"Methods that see future arrivals, on the first {few} episodes",
            {SHIPPED: shipped_on_few, **hindsight},
            shipped_on_few,
        ),
        _by_weight_table({name: online[name] for name in (SHIPPED, MULTI, "Priced greedy")}),
        _against_multi_policy(benchmark, runs, online),
        _method_table("Ablations", ours | ablations, shipped),
        _transfer_table(benchmark),
        _generalisation_table(benchmark, runs),
        _constrained_table(benchmark, online["Greedy"]),
    ]
    plotted = {
        name: online[name]
        for name in (
            SHIPPED,
            MULTI,
            "Priced greedy",
            "Greedy",
            "MaskablePPO",
            "Pareto Q-learning",
            "Best random mix",
            "Shortest queue",
            "Random",
        )
    }
    curves = {name: benchmark.curve(name) for name in (*runs, *ablation_runs, "MaskablePPO")}
    data = {
        "method": shipped.method(),
        "budget": benchmark.budget,
        "tables": all_tables,
        "results": {name: result.scores() for name, result in (online | ablations).items()},
        "results_in_hindsight": {name: result.scores() for name, result in hindsight.items()},
        "curves": curves,
        "tuning": benchmark.tuning(),
    }
    figures = {
        "pareto": tables.pareto_figure(plotted, setting),
        "by-preference": _by_preference_figure(dict(list(plotted.items())[:4])),
        "learning-curves": _curves_figure(curves),
    }
    return Report(all_tables, data, figures)
