"""The base of the learners that take TRPO's step."""

import math
from typing import Any

import torch
from stable_baselines3.common.type_aliases import GymEnv

from pace_algos.constrained.base import ConstrainedAlgorithm
from pace_algos.constrained.natural_gradient import line_search, natural_step
from pace_algos.constrained.policies import ConstrainedPolicy
from pace_algos.constrained.rollout import Batch
from pace_envs import checks


class TrustRegionAlgorithm(ConstrainedAlgorithm):
    """TRPO on the reward advantage less the weighted cost advantage. Argument names are those of sb3-contrib's TRPO.

    Args:
        target_kl: The mean KL divergence that one update may move the policy by.
        cg_max_steps, cg_damping: The conjugate-gradient steps, and what is added to the Fisher matrix's diagonal.
        sub_sampling_factor: The Fisher matrix is taken over one in this many transitions.
    """

    def __init__(
        self,
        policy: str | type[ConstrainedPolicy],
        env: GymEnv | str,
        cost_limit: float | None = None,
        *,
        target_kl: float | None = None,
        cg_max_steps: int = 10,
        cg_damping: float = 0.05,
        sub_sampling_factor: int = 4,
        **kwargs: Any,
    ):
        self.target_kl = checks.number("target_kl", self._defaults_for(policy)("target_kl", target_kl), above=True)
        self.cg_max_steps = checks.integer("cg_max_steps", cg_max_steps, 1)
        self.cg_damping = checks.number("cg_damping", cg_damping)
        self.sub_sampling_factor = checks.integer("sub_sampling_factor", sub_sampling_factor, 1)
        super().__init__(policy, env, cost_limit, **kwargs)

    def _update_actor(self, batch: Batch, cost_weight: float) -> None:
        policy, parameters = self.policy, self.policy.actor_parameters()
        advantages = batch.penalized(cost_weight)
        max_kl, entropy_weight = self.target_kl * self.stage.step_scale, self._entropy_weight(cost_weight)

        def objective_of(distribution: Any) -> torch.Tensor:
            return (batch.ratios(distribution) * advantages).mean() + entropy_weight * distribution.entropy().mean()

        def measure() -> tuple[float, float]:
            distribution = policy.distribution(batch.features, batch.legal)
            return objective_of(distribution).item(), batch.behaviour.kl(distribution).mean().item()

        objective = objective_of(policy.distribution(batch.features, batch.legal))
        sample = batch[torch.randperm(len(batch))[: math.ceil(len(batch) / self.sub_sampling_factor)]]
        sample_kl = sample.behaviour.kl(policy.distribution(sample.features, sample.legal)).mean()
        step = natural_step(objective, sample_kl, parameters, max_kl, self.cg_damping, self.cg_max_steps)
        kl = line_search(parameters, step, measure, objective.item(), max_kl)
        self.logger.record("train/is_line_search_success", float(kl is not None))
        self.logger.record("train/kl_divergence", kl or 0.0)
