"""What all of our SB3 learners do alike."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from pace_algos.common.masking import refuse_unseen_masks
from pace_algos.seeds import training_seed
from pace_envs import checks
from pace_envs.simulator import MAX_ENVS


class Learner(BaseAlgorithm):
    """Goes before an SB3 base class: seeds in disjoint blocks, defaults by policy, and checks of the environment.

    A policy class may have `learner_defaults`, which go before the learner's `defaults`, and `raw_inputs`: the
    switches of `VecNormalize` ("norm_obs", "norm_reward") that must be off, since it reads those in their own units.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    use_masks: bool

    @classmethod
    def defaults_with(cls, policy: str | type[BasePolicy]) -> dict[str, Any]:
        """What the arguments that are left as None take with this policy."""
        if isinstance(policy, str):
            checks.known_names([policy], cls.policy_aliases, "policy")
            policy = cls.policy_aliases[policy]
        return {**cls.defaults, **getattr(policy, "learner_defaults", {})}

    @classmethod
    def _defaults_for(cls, policy: str | type[BasePolicy]) -> Callable[[str, Any], Any]:
        """A function from an argument's name and given value to that value, or to its default if it is None."""
        defaults = cls.defaults_with(policy)
        return lambda name, value: defaults[name] if value is None else value

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None and self.env is not None:
            self.env.seed(training_seed(seed))

    def abandon_episodes(self) -> None:
        """Have the next `learn` reset the environment, onto other streams of the run's block than its first ones."""
        assert self.env is not None
        self._last_obs = None
        if self.seed is None:
            self.env.seed(training_seed(secrets.randbits(31)))
        else:
            self.env.seed(training_seed(self.seed) + self.num_timesteps % (MAX_ENVS - self.n_envs + 1))

    def _check_env(self, infos: list[dict[str, Any]] | None = None) -> None:
        """Refuse an environment whose masks the policy would not see, or whose normalisation it cannot take."""
        assert self.env is not None
        if self.use_masks:
            refuse_unseen_masks(self.env, infos)
        for switch in getattr(self.policy, "raw_inputs", ()):
            if getattr(self._vec_normalize_env, switch, False):
                raise ValueError(
                    f"{type(self.policy).__name__} reads its inputs in their own units: "
                    f"pass {switch}=False to VecNormalize, or leave that wrapper out."
                )
