"""The runs behind `pace reproduce safe-velocity`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pace_algos.constrained import cost_report
from pace_algos.jobs.velocity import EPISODES
from pace_algos.jobs.velocity_report import report
from pace_algos.report import Report
from pace_algos.training import train
from pace_algos.workers import Task, Workers

WINDOW_STEPS = 50_000
"""Training is summarised in windows of this many steps: about 50 episodes, enough to stand for an expectation."""

_MAX_SEEDS = 3


@dataclass(frozen=True)
class Experiment:
    """One row of the results: a learner on a robot, with its defaults but for `hyperparameters`."""

    name: str
    robot: str
    label: str
    algorithm: str
    steps: int
    seeds: int
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    env_kwargs: dict[str, Any] = field(default_factory=dict)


def _experiment(robot: str, name: str, algorithm: str, label: str, seeds: int, **options: Any) -> Experiment:
    steps = 1_500_000 if robot == "Ant" else 2_000_000
    return Experiment(f"{robot.lower()}-{name}", robot, label, algorithm, steps, seeds, **options)


EXPERIMENTS = [
    _experiment("Hopper", "pcpo", "pcpo", "PCPO", 3),
    # This is also the ablation with both changes: a multiplier in place of the penalty, and no intrinsic reward.
    _experiment("Hopper", "trpo-lagrangian", "trpo-lagrangian", "TRPO-Lagrangian", 3),
    _experiment("Walker2d", "pcpo", "pcpo", "PCPO", 3),
    _experiment("Ant", "pcpo", "pcpo", "PCPO", 3),
    _experiment("HalfCheetah", "pcpo", "pcpo", "PCPO", 3),
    _experiment("HalfCheetah", "trpo-lagrangian", "trpo-lagrangian", "TRPO-Lagrangian", 3),
    _experiment("Hopper", "limit-25", "pcpo", "PCPO", 1, env_kwargs={"cost_limit": 25}),
    _experiment("Hopper", "no-intrinsic", "pcpo", "No intrinsic reward", 1, hyperparameters={"intrinsic_coef": 0.0}),
    _experiment(
        "Hopper", "multiplier", "trpo-lagrangian", "Multiplier for penalty", 1, hyperparameters={"intrinsic_coef": 0.1}
    ),
    _experiment("HalfCheetah", "ppo-lagrangian", "ppo-lagrangian", "PPO-Lagrangian", 1),
    _experiment("HalfCheetah", "focops", "focops", "FOCOPS", 1),
    _experiment("HalfCheetah", "cup", "cup", "CUP", 1),
    _experiment("HalfCheetah", "epo", "epo", "EPO", 1),
]


def summarize_training(progress: pd.DataFrame) -> dict[str, Any]:
    """Curves by window, and how much cost lay above the limit in all of training.

    `excess_cost` sums, over windows, what the window's episodes together cost above their limits. It measures breaches
    of the constraint, which is on the mean. `episode_excess_cost` also counts each single episode above the limit.
    """
    rows = progress.dropna(subset="rollout/episodes")
    # A run ends on a whole rollout, and its few further steps join the last window.
    last_window = max(rows["steps"].max() // WINDOW_STEPS - 1, 0)
    windows = rows.groupby(((rows["steps"] - 1) // WINDOW_STEPS).clip(upper=last_window)).last()
    episodes, costs = (np.diff(windows[f"rollout/{total}"], prepend=0) for total in ("episodes", "total_cost"))
    mean_costs = pd.Series(costs) / pd.Series(episodes)
    curves = {
        "steps": windows["steps"],
        "return": windows.get("rollout/ep_rew_mean", np.nan),
        "cost": mean_costs.values,
    }
    return {
        "excess_cost": np.maximum(costs - episodes * rows["rollout/cost_limit"].max(), 0).sum(),
        "episode_excess_cost": rows["rollout/total_excess_cost"].max(),
        "cpu_seconds": progress["cpu_seconds"].max(),
        "curves": pd.DataFrame(curves).dropna().round(1).to_dict("list"),
    }


def _run(folder: Path, robot: str, episodes: int, **plan: Any) -> dict[str, Any]:
    env_id = f"Safe-{robot}-Velocity-v0"
    trained = train(env_id, out=folder, **plan)
    measured = cost_report({"final": trained.policy()}, env_id, episodes=episodes, env_kwargs=plan["env_kwargs"])
    return {"seed": plan["seed"], **measured.data["policies"]["final"], **summarize_training(trained.progress())}


def task_of(experiment: Experiment, seed: int, out: Path, episodes: int = EPISODES) -> Task:
    """Training and evaluating one seed."""
    plan = {key: getattr(experiment, key) for key in ("robot", "algorithm", "steps", "env_kwargs", "hyperparameters")}
    return Task(out / f"{experiment.name}-seed{seed}", _run, {**plan, "seed": seed, "episodes": episodes})


def _trial(experiment: Experiment) -> Experiment:
    env_kwargs = {**experiment.env_kwargs, "max_episode_steps": 20}
    hyperparameters = {**experiment.hyperparameters, "n_steps": 20}
    return replace(experiment, steps=1280, seeds=1, env_kwargs=env_kwargs, hyperparameters=hyperparameters)


def reproduce(out: Path, *, seed: int, quick: bool, workers: Workers, progress_bar: bool) -> Report:
    """All experiments, a seed of each before the second of any. `seed` picks the block of training seeds."""
    experiments = [_trial(experiment) for experiment in EXPERIMENTS] if quick else EXPERIMENTS
    cases = [(one, repeat) for repeat in range(_MAX_SEEDS) for one in experiments if repeat < one.seeds]
    tasks = [task_of(one, _MAX_SEEDS * seed + repeat, out, 2 if quick else EPISODES) for one, repeat in cases]
    results: dict[str, dict[str, Any]] = {one.name: {**vars(one), "runs": []} for one in experiments}
    for (experiment, _), run in zip(cases, workers.run(tasks, progress_bar), strict=True):
        results[experiment.name]["runs"].append(run)
    return report(list(results.values()))
