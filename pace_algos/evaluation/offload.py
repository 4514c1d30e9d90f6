"""Scores of an offloading policy: cost ratio, Pareto front and hypervolume, with intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import moocore
import numpy as np

from pace_algos.baselines.offload import Greedy
from pace_algos.evaluation.intervals import Estimate
from pace_algos.evaluation.offload_episodes import MO_ID, Episodes, checked_settings, play
from pace_algos.seeds import evaluation_seed
from pace_envs.offload.observation import TIERS
from pace_envs.offload.settings import latency_weight

STANDARD_WEIGHTS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
REFERENCE_POINT = (8.0, 2.5)
DEFAULT_TASKS = 50_000
"""Unless told otherwise, an evaluation plays about this many tasks per weight, in at least three episodes."""

_JACKKNIFE_GROUPS = 50


@dataclass(frozen=True)
class OffloadResult:
    """A policy's episodes beside `Greedy`'s. Sums are undiscounted, and intervals are 95% over episodes."""

    episodes: Episodes
    greedy: Episodes
    seed: int
    deterministic: bool = True
    reference_point: tuple[float, float] = REFERENCE_POINT

    @property
    def weights(self) -> np.ndarray:
        return self.episodes.weights

    @cached_property
    def _ratio_samples(self) -> np.ndarray:
        """Values by weight and episode whose mean is the ratio of mean costs, and whose spread is its error."""
        cost, greedy_cost = self.episodes.cost, self.greedy.cost
        greedy_mean = greedy_cost.mean(axis=1, keepdims=True)
        ratio = cost.mean(axis=1, keepdims=True) / greedy_mean
        return ratio + (cost - ratio * greedy_cost) / greedy_mean

    @property
    def cost_ratio(self) -> Estimate:
        """Weighted cost over `Greedy`'s on the same episodes, taken per weight and then averaged."""
        return Estimate.of(self._ratio_samples.mean(axis=0))

    @property
    def cost_ratio_by_weight(self) -> list[Estimate]:
        return [Estimate.of(samples) for samples in self._ratio_samples]

    def cost_ratio_minus(self, other: "OffloadResult") -> Estimate:
        """The paired difference to another policy's cost ratio; below 0 means that this one is better."""
        if not np.array_equal(self.greedy.cost, other.greedy.cost):
            raise ValueError("A paired difference needs the same settings, weights, episodes and seed on both sides.")
        return Estimate.of((self._ratio_samples - other._ratio_samples).mean(axis=0))

    @property
    def points(self) -> np.ndarray:
        """Mean (latency / T0, energy / E0) at each weight."""
        return np.stack([self.episodes.latency.mean(axis=1), self.episodes.energy.mean(axis=1)], axis=1)

    @property
    def pareto_front(self) -> np.ndarray:
        """The points that no other dominates, by rising latency."""
        front = self.points[moocore.is_nondominated(self.points)]
        return front[np.argsort(front[:, 0])]

    @cached_property
    def hypervolume_samples(self) -> np.ndarray:
        """Jackknife pseudo-values over groups of episodes, centred on the hypervolume. They pair across policies."""
        outcomes = np.stack([self.episodes.latency, self.episodes.energy], axis=-1)
        whole = moocore.hypervolume(self.points, ref=self.reference_point)
        groups = np.array_split(np.arange(outcomes.shape[1]), min(_JACKKNIFE_GROUPS, outcomes.shape[1]))
        if len(groups) == 1:
            return np.array([whole])
        rests = (np.delete(outcomes, group, axis=1).mean(axis=1) for group in groups)
        without = np.array([moocore.hypervolume(points, ref=self.reference_point) for points in rests])
        return whole + (len(groups) - 1) * (without.mean() - without)

    @property
    def hypervolume(self) -> Estimate:
        """The area that the front dominates up to `reference_point`."""
        return Estimate.of(self.hypervolume_samples)

    @cached_property
    def by_weight(self) -> list[dict[str, Any]]:
        """For each weight: the cost ratio, means per task, percentiles over all tasks, and each tier's share."""
        episodes = self.episodes
        rows = []
        for index, ratio in enumerate(self.cost_ratio_by_weight):
            p95, p99 = np.percentile(episodes.task_seconds[index], [95, 99]).tolist()
            rows.append(
                {
                    "weight": float(self.weights[index]),
                    "cost_ratio": ratio,
                    "latency": Estimate.of(episodes.latency[index]),
                    "energy": Estimate.of(episodes.energy[index]),
                    "mean_seconds": Estimate.of(episodes.seconds[index]),
                    "p95_seconds": p95,
                    "p99_seconds": p99,
                    "mean_joules": Estimate.of(episodes.joules[index]),
                    "tier_share": dict(zip(TIERS, episodes.tier_share[index].mean(axis=0).tolist(), strict=True)),
                }
            )
        return rows

    def method(self) -> dict[str, Any]:
        """What must be equal for two results to be comparable."""
        _, episodes, tasks = self.episodes.task_seconds.shape
        return {
            "weights": self.weights.tolist(),
            "reference_point": list(self.reference_point),
            "discount": 1.0,
            "episodes": episodes,
            "tasks_per_episode": tasks,
            "seed": self.seed,
            "first_episode_seed": evaluation_seed(self.seed),
            "deterministic": self.deterministic,
        }

    def headline(self) -> dict[str, float]:
        """The figures that stand for this result in a table of many."""
        return {"cost_ratio": self.cost_ratio.mean, "hypervolume": self.hypervolume.mean}

    def scores(self) -> dict[str, Any]:
        return {
            "cost_ratio": self.cost_ratio,
            "hypervolume": self.hypervolume,
            "pareto_front": self.pareto_front.tolist(),
            "invalid_actions": self.episodes.invalid_actions,
            "by_weight": self.by_weight,
        }

    def __repr__(self) -> str:
        return f"OffloadResult(cost_ratio={self.cost_ratio:.4f}, hypervolume={self.hypervolume:.3f})"


class Evaluator:
    """Scores any number of policies on one set of episodes of `MEC-Offload-MO-v0`.

    Args:
        weights: The weights on latency. By default the `preference` setting if there is one, else the standard grid.
    """

    def __init__(
        self,
        settings: dict[str, Any],
        episodes: int | None = None,
        seed: int = 0,
        weights: Sequence[float] | None = None,
        reference_point: tuple[float, float] = REFERENCE_POINT,
    ):
        self.settings, self.checked = checked_settings(MO_ID, settings)
        if weights is None:
            weights = STANDARD_WEIGHTS if self.checked.preference is None else [self.checked.preference]  # type: ignore[list-item]
        self.weights: list[Any] = [latency_weight(weight) for weight in weights]
        if not self.weights or None in self.weights:
            raise ValueError(f"weights must be one or more numbers from 0 to 1, got {weights!r}.")
        self.episodes = default_episodes(self.checked.num_tasks) if episodes is None else episodes
        self.seed = seed
        self.reference_point = reference_point
        self.env = gym.make_vec(MO_ID, 1, **self.settings)
        self.greedy = play(Greedy(self.env), MO_ID, self.settings, self.weights, self.episodes, seed)

    def score(self, episodes: Episodes, deterministic: bool = True) -> OffloadResult:
        """Score what was played on these episodes, or on the first of them."""
        return OffloadResult(
            episodes, self.greedy.first(episodes.latency.shape[1]), self.seed, deterministic, self.reference_point
        )

    def __call__(self, policy: Any, deterministic: bool = True) -> OffloadResult:
        if type(policy) is Greedy and policy.preference is None:
            return self.score(self.greedy, deterministic)
        is_blind = getattr(policy, "ignores_preference", False)
        weights = self.weights[:1] if is_blind else self.weights
        episodes = play(policy, MO_ID, self.settings, weights, self.episodes, self.seed, deterministic)
        return self.score(episodes.at_weights(self.weights) if is_blind else episodes, deterministic)


def default_episodes(num_tasks: Any) -> int:
    return min(max(3, DEFAULT_TASKS // num_tasks), 2000)
