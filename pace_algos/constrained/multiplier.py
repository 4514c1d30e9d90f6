"""The Lagrange multiplier that four of the baselines share."""

import math
from typing import Any

from stable_baselines3.common.type_aliases import GymEnv

from pace_algos.constrained.base import ConstrainedAlgorithm
from pace_algos.constrained.penalties import DOMINANT_WEIGHT, ascended_multiplier
from pace_algos.constrained.policies import ConstrainedPolicy
from pace_envs import checks


class MultiplierAlgorithm(ConstrainedAlgorithm):
    """Weighs cost by a multiplier that rises while the cost is above the limit and falls while it is below.

    Args:
        multiplier_init, max_multiplier: Where it starts, and how high it may go.
        multiplier_learning_rate: Its change per update when the cost is twice the limit.
        margin: It aims this fraction of the limit below it. At 0 the last policy can lie on either side.
    """

    def __init__(
        self,
        policy: str | type[ConstrainedPolicy],
        env: GymEnv | str,
        cost_limit: float | None = None,
        *,
        multiplier_init: float = 0.0,
        multiplier_learning_rate: float = 6.0,
        max_multiplier: float = 100.0,
        margin: float = 0.0,
        **kwargs: Any,
    ):
        self.margin = checks.number("margin", margin, 0, 1)
        self.max_multiplier = checks.number("max_multiplier", max_multiplier)
        self.multiplier = checks.number("multiplier_init", multiplier_init, 0, max_multiplier)
        self.multiplier_learning_rate = checks.number("multiplier_learning_rate", multiplier_learning_rate)
        super().__init__(policy, env, cost_limit, **kwargs)

    def _cost_memory(self) -> float:
        # The multiplier already sums over rollouts, and any further lag feeds its oscillation.
        return 0.0

    def _multiplier_gain(self) -> float:
        """The weight that the step puts on cost for each unit of the multiplier."""
        return 1.0

    def _cost_weight(self, gap: float) -> float:
        rate, ceiling = self.multiplier_learning_rate, self.max_multiplier
        # A softmax is slow to take up an action again, and a multiplier that winds up meanwhile takes long to return.
        slow_from = DOMINANT_WEIGHT / self._multiplier_gain() if self.policy.log_std is None else math.inf
        self.multiplier = ascended_multiplier(self.multiplier, gap + self.margin, rate, ceiling, slow_from)
        return self.multiplier
