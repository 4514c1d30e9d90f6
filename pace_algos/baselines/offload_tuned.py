"""Offloading rules whose constants are tuned for each preference."""

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from scipy.optimize import minimize

from pace_algos.baselines.offload import Greedy, OffloadRule
from pace_algos.common.envs import AnyEnv
from pace_envs.offload.observation import TIERS, ObservationParts


class Trial(Protocol):
    """Tuning episodes of `env`."""

    env: Any

    def outcome(self, policy: Any, weight: float = 0.5) -> np.ndarray:
        """Mean latency and energy per task, in T0 and E0."""


def _at_weights(table: np.ndarray, weights: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The row of `table` for the nearest of `weights` to each of the column `wanted`."""
    return table[np.abs(wanted - weights).argmin(axis=1)]


class PricedGreedy(Greedy):
    """`Greedy` plus a charge for the delay that a task will cause to later ones.

    The charge is w × the task's time on that CPU × (the tier's price + a price per queued task × the queue's length).

    Args:
        prices: For each of `weights`, the prices of the device, the cloud, an edge server and a queued task.
    """

    def __init__(self, env: AnyEnv, weights: Sequence[float], prices: Any):
        super().__init__(env)
        self.weights, self.prices = np.array(weights, dtype=float), np.array(prices, dtype=float)
        if self.prices.shape != (len(self.weights), len(TIERS) + 1):
            raise ValueError(f"prices needs 4 numbers for each weight, got the shape {self.prices.shape}.")

    def scores(self, parts: ObservationParts) -> np.ndarray:
        weight = self.weight(parts)
        prices = _at_weights(self.prices, self.weights, weight)
        price = prices[:, parts.tier[0]] + prices[:, -1:] * parts.queue_length
        alone = parts.task_cycles[:, None] / np.where(parts.mask, parts.frequency, 1.0)
        return super().scores(parts) + weight * alone * price

    @classmethod
    def tuned(cls, trial: Trial, weights: Sequence[float], evaluations: int = 100) -> "PricedGreedy":
        """Search each weight's prices on the trial's episodes with Nelder-Mead."""

        def cost(prices: np.ndarray, weight: float) -> float:
            return float(trial.outcome(cls(trial.env, [weight], [prices]), weight) @ [weight, 1 - weight])

        simplex = np.vstack([np.zeros(len(TIERS) + 1), np.diag([1.0, 1.0, 1.0, 0.3])])
        options = {"maxfev": evaluations, "initial_simplex": simplex}
        found = [minimize(cost, simplex[0], (weight,), "Nelder-Mead", options=options).x for weight in weights]
        return cls(trial.env, weights, found)


class RandomMix(OffloadRule):
    """The papers' random baseline: a tier drawn with fixed probabilities for each of `weights`, and then any server."""

    def __init__(self, env: AnyEnv, weights: Sequence[float], shares: Any, seed: int | None = None):
        super().__init__(env)
        self.weights, self.shares = np.array(weights, dtype=float), np.array(shares, dtype=float)
        if self.shares.shape != (len(self.weights), len(TIERS)) or (self.shares < 0).any():
            raise ValueError("shares needs the probabilities of device, cloud and edge for each weight.")
        self.generator = np.random.default_rng(seed)

    def scores(self, parts: ObservationParts) -> np.ndarray:
        rates = _at_weights(self.shares, self.weights, self.weight(parts))[:, parts.tier[0]]
        rates[:, 2:] /= np.maximum(parts.num_edges, 1)[:, None]
        # The first of independent exponential clocks to ring does so in proportion to its rate.
        return self.generator.exponential(size=rates.shape) / np.maximum(rates, 1e-300)

    @classmethod
    def tuned(cls, trial: Trial, weights: Sequence[float], steps: int = 20) -> "RandomMix":
        """For each weight, the best mix on a grid of 1 / `steps`."""
        pairs = itertools.combinations_with_replacement(range(steps + 1), 2)
        mixes = np.array([(first, second - first, steps - second) for first, second in pairs]) / steps
        outcomes = np.array([trial.outcome(cls(trial.env, [0.5], [mix], seed=0)) for mix in mixes])
        best = [(outcomes @ [weight, 1 - weight]).argmin() for weight in weights]
        return cls(trial.env, weights, mixes[best], seed=0)
