"""Finding the settings behind whatever stands for an age-of-information environment."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from pace_algos.common.envs import AnyEnv, made
from pace_envs.aoi import Settings

Instance: TypeAlias = AnyEnv | Settings


def settings_of(env: Instance) -> Settings:
    """The settings of an id, or of a single, vector, SB3 or PettingZoo environment."""
    if isinstance(env, Settings):
        return env
    base = getattr(made(env), "unwrapped", None)
    found = _settings_of_each(getattr(base, "single", base))
    if not found or not all(isinstance(one, Settings) for one in found):
        raise ValueError(f"Expected MEC-AoI-v0 or an environment made from it, got {env!r}.")
    if any(other != found[0] for other in found):
        raise ValueError("The environments of this batch have different settings; a scheduler serves one instance.")
    return found[0]


def _settings_of_each(base: Any) -> Sequence[Any]:
    """They come from the simulators, since a user's wrapper or subclass may have `settings` of its own.

    Asking a worker process for what it lacks would end it, so batches are first asked whether they have it.
    """
    if hasattr(base, "simulator"):
        return [_settings_in(base.simulator, 0)]
    if isinstance(base, VecEnv):
        return base.env_method("visit", _settings_in) if base.has_attr("visit") else []
    if isinstance(base, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
        return base.call("visit", _settings_in) if all(base.call("has_wrapper_attr", "visit")) else []
    return []


def _settings_in(simulator: Any, index: int) -> Any:
    return getattr(simulator, "settings", None)
