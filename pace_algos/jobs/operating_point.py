"""The operator's question: the lowest energy that keeps latency under a bound."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pace_algos.common.vec_env import AnyEnv, id_and_settings
from pace_algos.evaluation.intervals import Estimate
from pace_algos.evaluation.offload import default_episodes
from pace_algos.evaluation.offload_episodes import MO_ID, Episodes, checked_settings, play
from pace_algos.runs.policy_files import load_pretrained
from pace_envs import checks

_FIRST_WEIGHTS = (0.0, 0.01, 0.02, 0.035, 0.05, 0.07, 0.1, 0.14, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_REFINEMENTS = 7


class LatencyOutOfReach(ValueError):
    """No preference keeps latency under the bound. `lowest_seconds` is the least that any reached."""

    def __init__(self, message: str, lowest_seconds: float):
        super().__init__(message)
        self.lowest_seconds = lowest_seconds

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.lowest_seconds)


@dataclass(frozen=True)
class OperatingPoint:
    """A preference, with the latency statistic and the mean energy per task that it gave."""

    preference: float
    seconds: float
    joules: float


def _points(played: Episodes, bound: float, statistic: str) -> list[tuple[OperatingPoint, bool]]:
    """Each weight's point, and whether the bound holds for the whole 95% interval."""
    points = []
    for weight, seconds, joules in zip(played.weights.tolist(), played.task_seconds, played.joules, strict=True):
        if statistic == "mean":
            value, margin = seconds.mean(dtype=float), Estimate.of(seconds.mean(axis=1, dtype=float) - bound)
        else:
            # A percentile is under the bound if few enough tasks are over it, and that share is a mean over episodes.
            percent = float(statistic[1:])
            value = np.percentile(seconds, percent)
            margin = Estimate.of((seconds > bound).mean(axis=1) - (100 - percent) / 100)
        holds = margin.mean + (margin.half_width or 0.0) <= 0
        points.append((OperatingPoint(weight, float(value), float(joules.mean())), holds))
    return points


def lowest_energy(
    env: AnyEnv,
    max_seconds: float,
    statistic: str = "mean",
    *,
    policy: Any = None,
    episodes: int | None = None,
    seed: int = 0,
) -> OperatingPoint:
    """The preference that needs the least energy while latency stays under `max_seconds`, with 95% confidence.

    Args:
        env: A `MEC-Offload-MO-v0` with the site and the workload in its settings.
        statistic: "mean", "p95" or "p99" of the tasks' latency.
        policy: By default the shipped one.

    Raises:
        LatencyOutOfReach: If no preference meets the bound.
    """
    bound = checks.number("max_seconds", max_seconds, above=True)
    checks.choice("statistic", statistic, ("mean", "p95", "p99"))
    env_id, settings = id_and_settings(env)
    checks.choice("The environment", env_id, [MO_ID])
    settings, checked = checked_settings(MO_ID, settings)
    policy = load_pretrained(env) if policy is None else policy
    episodes = default_episodes(checked.num_tasks) if episodes is None else episodes

    def points_at(weights: Any) -> list[tuple[OperatingPoint, bool]]:
        return _points(play(policy, MO_ID, settings, weights, episodes, seed), bound, statistic)

    def cheapest(points: list[tuple[OperatingPoint, bool]]) -> OperatingPoint:
        return min((point for point, holds in points if holds), key=lambda point: point.joules)

    points = points_at(_FIRST_WEIGHTS)
    if not any(holds for _, holds in points):
        fastest = min((point for point, _ in points), key=lambda point: point.seconds)
        hint = " That is too close to be sure of: try more episodes." if fastest.seconds <= bound else ""
        raise LatencyOutOfReach(
            f"No preference keeps {statistic} latency under {bound:g} s on this site. "
            f"The lowest is {fastest.seconds:.4g} s, at preference {fastest.preference:g}.{hint}",
            fastest.seconds,
        )
    if position := _FIRST_WEIGHTS.index(cheapest(points).preference):
        points += points_at(np.linspace(_FIRST_WEIGHTS[position - 1], _FIRST_WEIGHTS[position], _REFINEMENTS + 2)[1:-1])
    return cheapest(points)
