"""The jobs of the `Safe-*-Velocity-v0` ids."""

from typing import Any

from pace_algos.constrained import learner_paths
from pace_algos.evaluation.report import Report
from pace_algos.evaluation.returns import CostEvaluation, cost_report, evaluate_cost
from pace_algos.jobs import Recipe
from pace_algos.runs.policy_files import SHIPPED_FOLDER, load_pretrained
from pace_envs import checks

EPISODES = 50
N_ENVS = 32
STEPS = 2_000_000


def evaluate(
    policy: Any,
    env_id: str,
    settings: dict[str, Any],
    *,
    episodes: int | None,
    seed: int,
    deterministic: bool = True,
    cost_limit: float | None = None,
) -> CostEvaluation:
    """Return and cost, with deterministic or stochastic actions."""
    return evaluate_cost(
        policy,
        env_id,
        episodes=EPISODES if episodes is None else episodes,
        deterministic=deterministic,
        seed=seed,
        cost_limit=cost_limit,
        env_kwargs=settings,
    )


def compare(
    env_id: str,
    settings: dict[str, Any],
    policies: dict[str, Any],
    *,
    episodes: int | None,
    seed: int,
    progress_bar: bool,
) -> Report:
    """The policies in both modes, beside the shipped one if the id has one."""
    if not policies or (SHIPPED_FOLDER / f"{env_id}.json").exists():
        policies = {"Shipped PCPO": load_pretrained(env_id), **policies}
    report = cost_report(
        policies,
        env_id,
        episodes=EPISODES if episodes is None else episodes,
        seed=seed,
        env_kwargs=settings,
        progress_bar=progress_bar,
    )
    report.data = {"env_id": env_id, "settings": settings, **report.data}
    return report


def recipe(env_id: str, algorithm: str | None) -> Recipe:
    """Any of the constrained learners with its own defaults; PCPO unless another is named."""
    learners = learner_paths()
    name = "pcpo" if algorithm is None else algorithm.lower()
    checks.known_names([name], learners, "algorithm")
    return Recipe(name, learners[name], "MlpPolicy", STEPS, N_ENVS)
