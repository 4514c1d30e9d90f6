"""The jobs of the offloading ids."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm import tqdm

from pace_algos.baselines.offload import Greedy, RandomLegal, ShortestQueue, SingleTier
from pace_algos.constrained import learner_paths
from pace_algos.evaluation.offload import Evaluator, default_episodes
from pace_algos.evaluation.offload_episodes import CONSTRAINED_ID, MO_ID, VECTOR_ID, checked_settings
from pace_algos.evaluation.report import Report
from pace_algos.evaluation.returns import cost_report, evaluate_cost
from pace_algos.families import offload_tables as tables
from pace_algos.jobs import Recipe
from pace_algos.runs.policy_files import load_pretrained
from pace_envs import checks
from pace_envs.offload.observation import PREFERENCE, TIERS, flatten

STANDARD_SERVERS = 6
# One tier alone falls ever further behind, so that playing it takes time in the square of the tasks.
_MOST_TASKS_ON_ONE_TIER = 25_000
SAC_STEPS, SAC_ENVS = 2_000_000, 512
CONSTRAINED_STEPS, CONSTRAINED_ENVS = 3_000_000, 128


def standard_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The command compares at 6 servers unless told otherwise, since the published scores are for that."""
    return (
        settings if {"num_edges", "edges", "max_edges"} & set(settings) else {**settings, "num_edges": STANDARD_SERVERS}
    )


def _on_dict_observations(policy: Any) -> Any:
    """A policy for the vector-reward id as one for `MEC-Offload-MO-v0`, whose episodes are the same."""
    choose = getattr(policy, "eval", policy)
    if hasattr(policy, "predict") or not callable(choose):
        raise ValueError(
            f"On {VECTOR_ID}, pass a function of (observation, preference pair), or an agent with such an eval."
        )

    def act(observation: dict[str, np.ndarray]) -> Any:
        weight = observation["context"][PREFERENCE]
        return choose(flatten(observation), np.array([weight, 1 - weight]))

    return act


def _cost_options(settings: dict[str, Any], episodes: int | None, seed: int) -> dict[str, Any]:
    settings, checked = checked_settings(CONSTRAINED_ID, settings)
    episodes = default_episodes(checked.num_tasks) if episodes is None else episodes
    return {"episodes": episodes, "seed": seed, "env_kwargs": settings}


def evaluate(
    policy: Any,
    env_id: str,
    settings: dict[str, Any],
    *,
    episodes: int | None,
    seed: int,
    deterministic: bool = True,
    **options: Any,
) -> Any:
    """An `OffloadResult`, with the options of `Evaluator`; on the constrained id, what `evaluate_cost` gives."""
    if env_id == CONSTRAINED_ID:
        return evaluate_cost(
            policy, env_id, deterministic=deterministic, **_cost_options(settings, episodes, seed) | options
        )
    policy = _on_dict_observations(policy) if env_id == VECTOR_ID else policy
    return Evaluator(settings, episodes, seed, **options)(policy, deterministic)


def simple_baselines(env: Any, seed: int) -> dict[str, Any]:
    """The rules beside `Greedy` that need no tuning."""
    single_tiers = {f"Only {tier}": SingleTier(env, tier) for tier in TIERS}
    return {"Shortest queue": ShortestQueue(env), "Random": RandomLegal(env, seed), **single_tiers}


def _with_baselines(policies: dict[str, Any], baselines: dict[str, Any]) -> dict[str, Any]:
    return policies | {f"{name} (baseline)" if name in policies else name: rule for name, rule in baselines.items()}


def compare(
    env_id: str,
    settings: dict[str, Any],
    policies: dict[str, Any],
    *,
    episodes: int | None,
    seed: int,
    progress_bar: bool,
) -> Report:
    """Scores, per-task figures in SI units, and the Pareto plot; on the constrained id, return and cost."""
    if env_id == CONSTRAINED_ID:
        options = _cost_options(settings, episodes, seed)
        env = gym.make_vec(env_id, **options["env_kwargs"])
        rules = {f"Greedy, w = {weight}": Greedy(env, weight) for weight in (0.1, 0.3, 0.4, 1.0)}
        everyone = _with_baselines(policies or {"Shipped PCPO": load_pretrained(env)}, rules)
        report = cost_report(everyone, env_id, progress_bar=progress_bar, **options)
    else:
        if env_id == VECTOR_ID:
            policies = {name: _on_dict_observations(policy) for name, policy in policies.items()}
        evaluator = Evaluator(settings, episodes, seed)
        env = evaluator.env
        baselines = {"Greedy": Greedy(env), **simple_baselines(env, seed)}
        if evaluator.greedy.task_seconds.shape[-1] > _MOST_TASKS_ON_ONE_TIER:
            baselines = {name: rule for name, rule in baselines.items() if not isinstance(rule, SingleTier)}
        everyone = _with_baselines(policies or {"Shipped policy": load_pretrained(env)}, baselines)
        shown = tqdm(everyone.items(), "Evaluating", disable=None if progress_bar else True, leave=False)
        results = {name: evaluator(policy) for name, policy in shown}
        first = next(iter(results.values()))
        setting = tables.describe(evaluator.checked, first)
        report = Report(
            [tables.score_table(results, setting), tables.detail_table(results)],
            {"method": first.method(), "policies": {name: result.scores() for name, result in results.items()}},
            {"pareto": tables.pareto_figure(results, setting)},
        )
    if not isinstance(settings.get("workload", ""), str | Path):
        settings = {**settings, "workload": "(given in memory)"}
    report.data = {"env_id": env_id, "settings": settings, **report.data}
    return report


def recipe(env_id: str, algorithm: str | None) -> Recipe:
    """Discrete-SAC, or on the constrained id any constrained learner, each with the per-target network."""
    if env_id == VECTOR_ID:
        raise ValueError(f"{VECTOR_ID} is for other libraries' multi-objective learners. Train ours on {MO_ID}.")
    if env_id == MO_ID:
        learners, default, sizes = {"discrete-sac": "pace_algos:DiscreteSAC"}, "discrete-sac", (SAC_STEPS, SAC_ENVS)
    else:
        learners, default, sizes = learner_paths(), "pcpo", (CONSTRAINED_STEPS, CONSTRAINED_ENVS)
    name = default if algorithm is None else algorithm.lower()
    checks.known_names([name], learners, f"algorithm for {env_id}:")
    return Recipe(name, learners[name], "OffloadPolicy", *sizes)
