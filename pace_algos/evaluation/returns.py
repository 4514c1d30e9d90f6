"""Return and cost of a policy, in any environment with `info["cost"]`."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize
from tqdm import tqdm

from pace_algos.common.costs import step_costs
from pace_algos.common.learner import Learner
from pace_algos.common.vec_env import AnyEnv, SimulatorVecEnv, make_vec_env
from pace_algos.constrained.episode_cost import MAX_EPISODE_STEPS
from pace_algos.constrained.limits import chosen_limit, resolve_limit
from pace_algos.evaluation.actors import batch_actor, batch_size_for, on_raw_observations, seeded_torch
from pace_algos.evaluation.intervals import Estimate
from pace_algos.evaluation.report import Report, Table
from pace_algos.seeds import MAX_EPISODES, evaluation_seed
from pace_envs import checks
from pace_envs.vector_env import SimulatorVectorEnv

MODES = {"deterministic": True, "stochastic": False}
_MAX_BATCH = 128


@dataclass(frozen=True)
class CostEvaluation:
    """The undiscounted return, cost and length of each episode, with deterministic or stochastic actions (`mode`)."""

    mode: str
    cost_limit: float
    returns: np.ndarray
    costs: np.ndarray
    lengths: np.ndarray

    @property
    def mean_return(self) -> Estimate:
        return Estimate.of(self.returns)

    @property
    def mean_cost(self) -> Estimate:
        return Estimate.of(self.costs)

    @property
    def within_limit(self) -> bool:
        """Whether the mean cost is at most the limit. Single episodes may be above it."""
        return self.mean_cost.mean <= self.cost_limit

    @property
    def surely_within_limit(self) -> bool:
        """Whether all of the mean cost's 95% interval is at most the limit."""
        cost = self.mean_cost
        return cost.half_width is not None and cost.mean + cost.half_width <= self.cost_limit

    def headline(self) -> dict[str, float]:
        """The figures that stand for this result in a table of many."""
        return {"return": self.mean_return.mean, "cost": self.mean_cost.mean, "within_limit": self.within_limit}

    def summary(self) -> dict[str, Any]:
        """The means and their intervals, as plain data."""
        return {
            "episodes": len(self.returns),
            "return": vars(self.mean_return),
            "cost": vars(self.mean_cost),
            "cost_limit": self.cost_limit,
            "within_limit": self.within_limit,
            "share_of_episodes_above_limit": float(np.mean(self.costs > self.cost_limit)),
            "length": float(self.lengths.mean()),
        }

    def __str__(self) -> str:
        verdict = "within" if self.within_limit else "above"
        return (
            f"{self.mode} actions, {len(self.returns)} episodes: return {self.mean_return:.1f}, "
            f"cost {self.mean_cost:.1f}, {verdict} the limit of {self.cost_limit:g}"
        )


@contextmanager
def _evaluation_env(env: AnyEnv, n_envs: int, env_kwargs: dict[str, Any] | None) -> Iterator[VecEnv]:
    """`env` as a VecEnv whose normalisation, if it has any, stands still and leaves rewards alone."""
    with ExitStack() as undo:
        if isinstance(env, str):
            env = make_vec_env(env, n_envs, env_kwargs=env_kwargs)
            undo.callback(env.close)
        elif env_kwargs:
            raise ValueError("env_kwargs goes with an id. An environment is used as it was made.")
        elif isinstance(env, SimulatorVectorEnv):
            env = SimulatorVecEnv(env)
        elif isinstance(env, gym.Env):
            single = env
            env = DummyVecEnv([lambda: single])
        if not isinstance(env, VecEnv):
            raise ValueError(f"Evaluate on an id, a gymnasium.Env or an SB3 VecEnv, not on {type(env).__name__}.")
        if (normalizer := unwrap_vec_normalize(env)) is not None:
            for switch in ("training", "norm_reward"):
                undo.callback(setattr, normalizer, switch, getattr(normalizer, switch))
                setattr(normalizer, switch, False)
        yield env


def is_training_env(env: AnyEnv, training_env: VecEnv | None) -> bool:
    """Whether `env` is, or is part of, a model's `training_env`."""
    if training_env is None:
        return False
    trained_on = training_env.unwrapped
    inside = [one.unwrapped for one in trained_on.envs] if isinstance(trained_on, DummyVecEnv) else []
    return getattr(env, "unwrapped", None) in [trained_on, *inside]


def _play_round(policy: Any, env: VecEnv, deterministic: bool, count: int) -> np.ndarray:
    """Rows of return, cost and length for the next episode of each of the first `count` environments."""
    act, observations = batch_actor(policy, deterministic), env.reset()
    running = np.arange(env.num_envs) < count
    totals = np.zeros((3, env.num_envs))
    for _ in range(MAX_EPISODE_STEPS):
        observations, rewards, dones, infos = env.step(act(observations))  # type: ignore[arg-type]
        totals += np.stack([rewards, step_costs(infos), running]) * running
        running &= ~dones
        if not running.any():
            return totals[:, :count]
    raise ValueError(f"An episode did not end in {MAX_EPISODE_STEPS:,} steps: use gymnasium.wrappers.TimeLimit.")


def evaluate_cost(
    policy: Any,
    env: AnyEnv,
    *,
    episodes: int = 50,
    deterministic: bool = True,
    seed: int = 0,
    cost_limit: float | None = None,
    env_kwargs: dict[str, Any] | None = None,
) -> CostEvaluation:
    """Measure return and cost on episodes that no training run meets. Torch's generator is left as it was.

    Args:
        policy: Anything with SB3's `predict`, or a function from one observation to an action.
        env: An id, which runs as a fresh batch, or an environment, which is reseeded and stepped.
        deterministic: Training limits the cost of stochastic actions, and that of deterministic ones can differ.
        seed: Picks a block of episodes, which is the same for every policy and number of environments.
        cost_limit: By default the one that `env` was made with, or else the one that the policy was trained
            under, or else the environment's default.
    """
    episodes = checks.integer("episodes", episodes, 1, MAX_EPISODES)
    deterministic = checks.flag("deterministic", deterministic)
    first_seed, rounds = evaluation_seed(seed), []
    n_envs = batch_size_for(policy, math.ceil(episodes / math.ceil(episodes / _MAX_BATCH)))
    with _evaluation_env(env, n_envs, env_kwargs) as venv, seeded_torch(first_seed):
        limits = cost_limit, chosen_limit(venv), getattr(policy, "cost_limit", None)
        limit = resolve_limit(next((limit for limit in limits if limit is not None), None), venv)
        acting = on_raw_observations(policy, venv) if unwrap_vec_normalize(venv) is None else policy
        for played in range(0, episodes, venv.num_envs):
            venv.seed(first_seed + played)
            rounds.append(_play_round(acting, venv, deterministic, episodes - played))
    if isinstance(policy, Learner) and is_training_env(env, policy.env):
        policy.abandon_episodes()
    returns, costs, lengths = np.concatenate(rounds, axis=1)
    return CostEvaluation("deterministic" if deterministic else "stochastic", limit, returns, costs, lengths)


def cost_report(policies: dict[str, Any], env: AnyEnv, *, progress_bar: bool = False, **options: Any) -> Report:
    """A table of named policies on the same episodes, in both modes. `options` are those of `evaluate_cost`.

    A plain function has no modes, and gets one row.
    """
    cases = [
        (name, mode)
        for name, policy in policies.items()
        for mode in (MODES if hasattr(policy, "predict") else ["deterministic"])
    ]
    rows: list[list[str]] = []
    data: dict[str, dict[str, Any]] = {name: {} for name in policies}
    for name, mode in tqdm(cases, "Evaluating", disable=None if progress_bar else True, leave=False):
        result = evaluate_cost(policies[name], env, deterministic=MODES[mode], **options)
        data[name][mode] = result.summary()
        verdict = "yes" if result.within_limit else "no"
        figures = [f"{result.mean_return:.1f}", f"{result.mean_cost:.1f}", f"{result.cost_limit:g}"]
        rows.append([name, mode, *figures, verdict, f"{result.lengths.mean():.0f}"])
    title = f"Means of {len(result.returns)} episodes, with 95% intervals"
    table = Table(title, ["Policy", "Actions", "Return", "Cost", "Limit", "Within it", "Length"], rows)
    return Report([table], {"seed": options.get("seed", 0), "policies": data})
