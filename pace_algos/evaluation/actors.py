"""One calling convention for every kind of policy."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from pace_envs.masks import MASK_KEY
from pace_envs.simulator import Observation


def batch_size_for(policy: Any, wanted: int) -> int:
    """How many episodes `policy` may play at once. A plain function could keep state, so it plays one at a time."""
    return wanted if hasattr(policy, "predict") else 1


def batch_actor(policy: Any, deterministic: bool = True) -> Callable[[Observation], np.ndarray]:
    """A function from the batch of observations to actions, for one round of episodes that start together.

    `policy` has SB3's `predict`, whose recurrent state is carried along, or is a function of one observation.
    """
    if hasattr(policy, "predict"):
        return _PredictActor(policy, deterministic)
    if not callable(policy):
        raise ValueError(f"A policy needs a predict method or must be a function, got {type(policy).__name__}.")

    def act_one_by_one(observations: Observation) -> np.ndarray:
        if isinstance(observations, dict):
            rows = zip(*observations.values(), strict=True)
            return np.array([policy(dict(zip(observations, row, strict=True))) for row in rows])
        return np.array([policy(row) for row in observations])

    return act_one_by_one


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Make a policy's random actions repeatable, and leave torch's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def on_raw_observations(policy: Any, env: Any) -> Any:
    """`policy` behind the `VecNormalize` of its own environment or of `env`, if any. Statistics stand still."""
    normalizer = policy.get_vec_normalize_env() if isinstance(policy, BaseAlgorithm) else None
    if normalizer is None and isinstance(env, VecEnv) and isinstance(policy, BaseAlgorithm | torch.nn.Module):
        normalizer = unwrap_vec_normalize(env)
    return policy if normalizer is None else _Normalized(policy, normalizer)


class _Normalized:
    def __init__(self, policy: Any, normalizer: VecNormalize):
        self.policy, self.normalizer = policy, normalizer
        self.cost_limit = getattr(policy, "cost_limit", None)

    def predict(self, observations: Any, state: Any = None, deterministic: bool = True) -> tuple[np.ndarray, Any]:
        actor = _PredictActor(self.policy, deterministic, state)
        return actor(self.normalizer.normalize_obs(observations)), actor.state


class _PredictActor:
    def __init__(self, policy: Any, deterministic: bool, state: Any = None):
        self.policy = policy
        self.state = state
        parameters = inspect.signature(policy.predict).parameters
        takes_mode = "deterministic" in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        self.options: dict[str, Any] = {"deterministic": deterministic} if takes_mode else {}
        # MaskablePPO takes its mask as an argument and would otherwise act without one.
        self.takes_mask = "action_masks" in parameters

    def __call__(self, observations: Observation) -> np.ndarray:
        if self.state is not None:
            self.options["state"] = self.state
        if self.takes_mask and isinstance(observations, dict) and MASK_KEY in observations:
            self.options["action_masks"] = observations[MASK_KEY].astype(bool)
        result = self.policy.predict(observations, **self.options)
        actions, self.state = result if isinstance(result, tuple) else (result, None)
        count = len(next(iter(observations.values())) if isinstance(observations, dict) else observations)
        if np.shape(actions)[:1] != (count,):
            raise ValueError(
                f"predict() got a batch of {count} observations and gave actions of shape {np.shape(actions)}. "
                "If it handles only one at a time, pass it as a plain function."
            )
        return actions
