"""How strongly cost counts against reward, and PCPO's intrinsic reward.

The `gap` is how far the expected episode cost J lies above the limit d, as a fraction of d.
"""

import math

import numpy as np

MAX_GAP = 1.0
"""Gaps are cut off at twice the limit, so that one wild estimate cannot wind a multiplier up."""

DOMINANT_WEIGHT = 10.0
"""At this weight a step is almost all cost, and a higher one hardly turns it."""

_MAX_EXPONENT = 10.0
_SLOW_ASCENT = 0.02
_DRIFT_RATE, _JITTER_RATE = 0.05, 0.1


def relative_gap(cost: float, limit: float) -> float:
    """(J − d) / d, within ±`MAX_GAP`. Under a limit of 0, any cost is as far above it as can be."""
    if limit == 0:
        return math.copysign(MAX_GAP, cost) if cost else 0.0
    return min(max((cost - limit) / limit, -MAX_GAP), MAX_GAP)


class GapSpread:
    """How unsteady the gap has been lately, as standard deviations.

    Attributes:
        drift: About a slow mean that starts at no cost, so that a steady rise counts too.
        jitter: From one update to the next.
        standard_error: From how the environments' recent costs differ. Jitter misses that while their episodes last.
    """

    def __init__(self) -> None:
        self.drift = self.jitter = self.standard_error = 0.0
        self._mean = -1.0
        self._last: float | None = None
        self._env_costs = np.zeros(1)

    def update(self, gap: float, env_costs: np.ndarray, memory: float) -> None:
        """`env_costs` is each environment's cost in this rollout, and `memory` the weight that earlier ones keep."""
        deviation = gap - self._mean
        self._mean += _DRIFT_RATE * deviation
        self.drift = math.sqrt((1 - _DRIFT_RATE) * (self.drift**2 + _DRIFT_RATE * deviation**2))
        if self._last is not None:
            self.jitter = math.sqrt((1 - _JITTER_RATE) * self.jitter**2 + _JITTER_RATE * (gap - self._last) ** 2 / 2)
        self._last = gap
        self._env_costs = costs = env_costs + (
            memory * self._env_costs if len(self._env_costs) == len(env_costs) else 0
        )
        if len(costs) > 1 and costs.mean() > 0:
            self.standard_error = (1 + gap) * float(costs.std() / costs.mean()) / math.sqrt(len(costs) - 1)


def exponential_slope(gap: float, temperature: float, slope_at_limit: float) -> float:
    """The slope of the exponential penalty (PACE eq. 5), whose λ/τ is `slope_at_limit`."""
    return slope_at_limit * math.exp(min(gap / temperature, _MAX_EXPONENT))


def log_barrier_slope(gap: float, temperature: float) -> float:
    """The slope of −t log(−g), continued as a line from g = −t² on (Yang et al. 2025, whose τ is 1/t)."""
    return temperature / max(-gap, temperature**2)


def ascended_multiplier(
    multiplier: float, gap: float, learning_rate: float, ceiling: float, slow_from: float = math.inf
) -> float:
    """One step of projected gradient ascent on a Lagrange multiplier. Above `slow_from` it rises only slowly."""
    step = learning_rate * gap
    slow_rise = max(multiplier, slow_from) + _SLOW_ASCENT * max(step, 0.0)
    return min(max(multiplier + step, 0.0), slow_rise, ceiling)


def intrinsic_reward(cost_so_far: np.ndarray, limit: float, scale: float, threshold: float) -> np.ndarray:
    """η (1 − C/d) where C/d > κ (PACE eq. 6), with C the episode's cost so far. It ends at −η and is off at d = 0."""
    if limit == 0:
        return np.zeros_like(cost_so_far)
    used = cost_so_far / limit
    return np.where(used > threshold, scale * np.maximum(1 - used, -1), 0.0)
