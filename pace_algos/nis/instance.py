"""Finding the settings behind whatever stands for an age-of-information environment."""

from typing import Any, TypeAlias

import gymnasium as gym

from pace_algos.common.vec_env import AnyEnv
from pace_envs.aoi import AoIParallelEnv, Settings

Instance: TypeAlias = AnyEnv | AoIParallelEnv | Settings


def settings_of(env: Instance) -> Settings:
    """The settings of an id, or of a single, vector, SB3 or PettingZoo environment."""
    if isinstance(env, Settings):
        return env
    base: Any = getattr(gym.make(env) if isinstance(env, str) else env, "unwrapped", None)
    try:
        found = base.get_attr("settings") if hasattr(base, "get_attr") else [base.settings]
    except AttributeError:
        found = [None]
    if not isinstance(found[0], Settings):
        raise ValueError(f"Expected MEC-AoI-v0 or an environment made from it, got {env!r}.")
    if any(other != found[0] for other in found):
        raise ValueError("The environments of this batch have different settings; a scheduler serves one instance.")
    return found[0]
