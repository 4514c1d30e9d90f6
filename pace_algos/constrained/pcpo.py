"""Proactive Constrained Policy Optimization (PACE section 3.2; Yang et al. 2025, arXiv 2508.01883)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from stable_baselines3.common.type_aliases import GymEnv

from pace_algos.constrained.penalties import GapSpread, exponential_slope, log_barrier_slope
from pace_algos.constrained.policies import ConstrainedPolicy
from pace_algos.constrained.trust_region import TrustRegionAlgorithm
from pace_envs import checks

_MAX_SPREAD = 0.3


class PCPO(TrustRegionAlgorithm):
    """TRPO with a penalty that rises before the limit is reached. OmniSafe's PCPO is another algorithm.

    Args:
        penalty: "exponential" (PACE eq. 3) or "log" (the barrier of Yang et al.).
        penalty_coef: The exponential penalty's slope at the limit.
        temperature: The least width of the penalty, as a fraction of the limit. It widens to the recent spread
            of the cost estimate, so that the policy keeps further from the limit while its cost is uncertain.
        margin: The penalty is off while the cost is more than this fraction of the limit below it.
        kwargs: See `TrustRegionAlgorithm` and `ConstrainedAlgorithm`.
    """

    defaults: ClassVar[Mapping[str, Any]] = {**TrustRegionAlgorithm.defaults, "penalty_coef": 4.0, "temperature": 0.04}

    def __init__(
        self,
        policy: str | type[ConstrainedPolicy],
        env: GymEnv | str,
        cost_limit: float | None = None,
        *,
        penalty: str = "exponential",
        penalty_coef: float | None = None,
        temperature: float | None = None,
        margin: float = 0.9,
        intrinsic_coef: float = 0.1,
        **kwargs: Any,
    ):
        given = self._defaults_for(policy)
        self.penalty = checks.choice("penalty", penalty, ["exponential", "log"])
        self.penalty_coef = checks.number("penalty_coef", given("penalty_coef", penalty_coef), above=True)
        self.temperature = checks.number("temperature", given("temperature", temperature), 0, 1, above=True)
        self.margin = checks.number("margin", margin, 0, 1)
        self._spread = GapSpread()
        super().__init__(policy, env, cost_limit, intrinsic_coef=intrinsic_coef, **kwargs)

    def _cost_weight(self, gap: float) -> float:
        spread = self._spread
        spread.update(gap, self.rollout_buffer.costs.sum(axis=0), self._cost_memory())
        # Drift is a reason to keep away from the limit only while the policy still takes large steps.
        width = max(spread.jitter, spread.standard_error, spread.drift * self.stage.step_scale)
        temperature = max(self.temperature, min(width, _MAX_SPREAD))
        self.logger.record("train/temperature", temperature)
        if gap <= -self.margin:
            return 0.0
        if self.penalty == "log":
            return log_barrier_slope(gap, temperature)
        return exponential_slope(gap, temperature, self.penalty_coef)
