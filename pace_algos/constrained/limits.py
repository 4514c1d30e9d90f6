"""What an environment says about its own constraint."""

from stable_baselines3.common.vec_env import VecEnv

from pace_algos.common.vec_env import first_attribute
from pace_envs import checks


def own_limit(env: VecEnv | None) -> float | None:
    """The environment's attribute `cost_limit`, if it has one."""
    return first_attribute(env, "cost_limit")


def chosen_limit(env: VecEnv) -> float | None:
    """The environment's limit if it was made with one, rather than left at its id's default."""
    spec = first_attribute(env, "spec")
    return None if spec is None or spec.kwargs.get("cost_limit") is None else own_limit(env)


def resolve_limit(cost_limit: float | None, env: VecEnv | None) -> float:
    """The given limit, or else the environment's own."""
    limit = own_limit(env) if cost_limit is None else cost_limit
    if limit is None:
        raise ValueError(
            "This environment has no cost_limit of its own. "
            'Pass cost_limit=, the most that the sum of info["cost"] over an episode may be on average.'
        )
    return checks.number("cost_limit", limit)


def time_limit(env: VecEnv) -> int | None:
    """The number of steps after which episodes are cut off, if the environment's spec gives one."""
    spec = first_attribute(env, "spec")
    # A native batch keeps an overridden limit among its keywords, where -1 means none.
    steps = None if spec is None else spec.kwargs.get("max_episode_steps", spec.max_episode_steps)
    return None if steps == -1 else steps


def resolve_horizon(charge_full_horizon: bool | None, env: VecEnv) -> int | None:
    """The number of steps for which every episode is charged, or None if each is charged for its own."""
    if charge_full_horizon is None:
        return time_limit(env) if first_attribute(env, "charge_full_horizon") else None
    if not checks.flag("charge_full_horizon", charge_full_horizon):
        return None
    if time_limit(env) is None:
        raise ValueError("charge_full_horizon needs a time limit: use gymnasium.make(..., max_episode_steps=).")
    return time_limit(env)
