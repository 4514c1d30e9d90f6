"""Playing the same offloading episodes under any policy and preference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from pace_algos.evaluation.actors import batch_actor, batch_size_for, seeded_torch
from pace_algos.seeds import MAX_EPISODES, TUNING_SEED, evaluation_seed
from pace_envs import checks
from pace_envs.offload import OffloadSettings, TaskRecords, task_records
from pace_envs.offload.observation import FIRST_EDGE, TIERS
from pace_envs.offload.state import bytes_per_env

MO_ID = "MEC-Offload-MO-v0"
VECTOR_ID = "MEC-Offload-Vector-v0"
CONSTRAINED_ID = "MEC-Offload-Constrained-v0"

MAX_EVALUATED_TASKS = 200_000_000
_BATCH_ENVS = 512
_BATCH_BYTES = 2**28
_BY_EPISODE = ("latency", "energy", "seconds", "joules", "tier_share", "task_seconds")


@dataclass(frozen=True)
class Episodes:
    """What a policy did. The first two axes of every array are the preference and the episode.

    Attributes:
        latency, energy: Means per task, in units of T0 and E0.
        seconds, joules: The same in SI units.
        tier_share: The share of tasks on each of `TIERS`.
        task_seconds: Every task's own latency.
        invalid_actions: How many masked actions the policy chose in all.
    """

    weights: np.ndarray
    latency: np.ndarray
    energy: np.ndarray
    seconds: np.ndarray
    joules: np.ndarray
    tier_share: np.ndarray
    task_seconds: np.ndarray
    invalid_actions: int

    @property
    def cost(self) -> np.ndarray:
        """The weighted cost per task."""
        return self.weights[:, None] * self.latency + (1 - self.weights[:, None]) * self.energy

    def first(self, count: int) -> "Episodes":
        """Only the first `count` episodes."""
        return replace(self, **{name: getattr(self, name)[:, :count] for name in _BY_EPISODE})

    def at_weights(self, weights: Sequence[float]) -> "Episodes":
        """What was played at one weight, as the outcome at each of `weights`."""
        repeated: dict[str, Any] = {name: np.repeat(getattr(self, name), len(weights), axis=0) for name in _BY_EPISODE}
        return replace(self, weights=np.array(weights, dtype=float), **repeated)

    @classmethod
    def joined(cls, parts: Sequence["Episodes"]) -> "Episodes":
        """The same episodes, played at different weights, as one."""
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in ("weights", *_BY_EPISODE)}
        return cls(**arrays, invalid_actions=sum(part.invalid_actions for part in parts))

    @classmethod
    def from_records(
        cls, weights: Sequence[float], count: int, records: Iterator[TaskRecords], invalid: Callable[[], int] = int
    ) -> "Episodes":
        """Summarise `count` episodes for each weight in turn. `invalid` is asked once they have all been played."""
        rows, task_seconds = [], []
        for one in records:
            latency = one.latency
            seconds, joules = latency.mean(), one.energy.mean()
            shares = np.bincount(np.minimum(one.target, FIRST_EDGE), minlength=len(TIERS)) / len(latency)
            rows.append((seconds / one.time_unit, joules / one.energy_unit, seconds, joules, *shares))
            task_seconds.append(latency.astype(np.float32))
        table = np.reshape(rows, (len(weights), count, -1))
        per_task = np.reshape(task_seconds, (len(weights), count, -1))
        latency, energy, seconds, joules = np.moveaxis(table[..., :4], -1, 0)
        return cls(
            np.array(weights, dtype=float), latency, energy, seconds, joules, table[..., 4:], per_task, invalid()
        )


def checked_settings(env_id: str, settings: dict[str, Any]) -> tuple[dict[str, Any], OffloadSettings]:
    """`settings` as an evaluation uses them, and their checked form.

    A workload is read once, and is played whole unless `num_tasks` is set: short pieces that each start from empty
    queues would understate its latency.
    """
    if settings.get("workload") is not None:
        settings = {"num_tasks": None, **settings}
    checked = gym.make_vec(env_id, 1, **settings).settings  # type: ignore[attr-defined]
    return ({**settings, "workload": checked.workload} if checked.workload else settings), checked


def play(
    policy: Any,
    env_id: str,
    settings: dict[str, Any],
    weights: Sequence[float],
    episodes: int,
    seed: int,
    deterministic: bool = True,
) -> Episodes:
    """Play `episodes` episodes at each weight. The same seed gives the same episodes for every policy and weight."""
    settings, checked = checked_settings(env_id, settings)
    assert checked.num_tasks is not None
    most = min(MAX_EPISODES, MAX_EVALUATED_TASKS // (len(weights) * checked.num_tasks))
    episodes = checks.integer("episodes", episodes, 1, max(most, 1))
    runs = [(weight, evaluation_seed(seed) + episode) for weight in weights for episode in range(episodes)]
    batch_size = batch_size_for(policy, max(1, min(_BATCH_ENVS, _BATCH_BYTES // bytes_per_env(checked))))
    invalid_actions = 0

    def records() -> Iterator[TaskRecords]:
        nonlocal invalid_actions
        for first in range(0, len(runs), batch_size):
            batch_weights, seeds = zip(*runs[first : first + batch_size], strict=True)
            envs: Any = gym.make_vec(env_id, len(seeds), **settings)
            if env_id == MO_ID:
                for index, weight in enumerate(batch_weights):
                    envs.simulator.set_preference(index, weight)
            act = batch_actor(policy, deterministic)
            observations, _ = envs.reset(seed=seeds)
            truncated = np.zeros(1, dtype=bool)
            while not truncated[0]:
                observations, _, _, truncated, info = envs.step(act(observations))
                invalid_actions += int(info["invalid_action"].sum())
            yield from (task_records(envs, index) for index in range(len(seeds)))

    with seeded_torch(evaluation_seed(seed)):
        return Episodes.from_records(weights, episodes, records(), lambda: invalid_actions)


class Trial:
    """A fixed set of tuning episodes, on which many candidates can be tried quickly."""

    def __init__(self, settings: dict[str, Any], episodes: int):
        self.envs: Any = gym.make_vec(MO_ID, episodes, **settings)

    def outcome(self, policy: Any, weight: float = 0.5) -> np.ndarray:
        """Mean latency and energy per task, in T0 and E0."""
        simulator, act = self.envs.simulator, batch_actor(policy)
        simulator.set_preference(slice(None), weight)
        observations, _ = self.envs.reset(seed=evaluation_seed(TUNING_SEED))
        total = np.zeros(2)
        for _ in range(simulator.settings.num_tasks):
            observations, *_ = self.envs.step(act(observations))
            total -= simulator.arrays.reward_vector.mean(axis=0, dtype=float)
        return total / simulator.settings.num_tasks

    def cost(self, policy: Any, weight: float) -> float:
        return float(self.outcome(policy, weight) @ [weight, 1 - weight])
